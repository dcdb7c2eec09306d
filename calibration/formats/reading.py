"""Choosing the reader for a file or folder."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from hil.calibration import journal
from hil.calibration.formats import exported
from hil.calibration.formats.arrays import read_arrays
from hil.calibration.formats.logs import read_log
from hil.calibration.formats.options import FileOptions
from hil.calibration.formats.recording import assemble
from hil.calibration.measurements import Measurements
from hil.common.errors import InputError
from hil.common.limits import MAX_STORED_BYTES, require_within
from hil.common.patterns import bits_for
from hil.common.progress import log
from hil.common.stored import JOURNAL_FILE, MEASUREMENTS_FILE

KIND = "measurement file"
_TABLES = (".csv", ".tsv", ".txt", ".log", ".dat", "")
_NO_OPTIONS = FileOptions()


def read_measurements(path: str | Path, options: FileOptions = _NO_OPTIONS) -> Measurements:
    """The measurements in a file or folder of any supported kind.

    Their provenance has the file's `name`, under `source` the provenance that one of metahil's
    own files carries, and under `assumed` whatever neither the file nor the options stated.
    """
    path = Path(path).expanduser()
    try:
        found = _read(_file_in(path), options, True) if path.is_dir() else _read(path, options)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error})") from error
    if assumed := found.provenance.get("assumed"):
        log.info("%s does not state these, so they are assumed: %s", path, json.dumps(assumed))
    name = path.absolute().name
    return replace(found, provenance={"kind": KIND, "name": name, **found.provenance})


def _read(path: Path, options: FileOptions, in_folder: bool = False) -> Measurements:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"{path}: no such file or folder")
    if suffix in (".h5", ".hdf5"):
        return _own(path, _hdf5, options)
    if suffix == ".journal":
        return _own(path, journal.read_journal, options)
    if suffix in (".npz", ".mat"):
        return assemble(read_arrays(path, options), options)
    if suffix not in _TABLES:
        raise InputError(
            f"{path}: measurements are .h5, .journal, .npz, .mat or .csv files, or a folder of "
            "Touchstone files with an index; save a workbook as CSV"
        )
    if path.name == exported.INDEX_NAME and path.with_name(exported.DESCRIPTION_NAME).is_file():
        return _own(path, exported.read_exported, options)
    return assemble(read_log(path, options, index=in_folder), options)


def _file_in(folder: Path) -> Path:
    files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    for name in (MEASUREMENTS_FILE, JOURNAL_FILE, exported.INDEX_NAME):
        if named := [path for path in files if path.name.lower() == name]:
            return named[0]
    tables = [path for path in files if path.suffix.lower() == ".csv"]
    if len(tables) != 1:
        raise InputError(
            f"{folder}: found no {MEASUREMENTS_FILE}, {JOURNAL_FILE} or "
            f"{exported.INDEX_NAME}, and {len(tables)} CSV files; name the file to read"
        )
    return tables[0]


def _hdf5(path: Path) -> Measurements:
    sizes: list[int] = []
    with h5py.File(path, "r") as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    require_within(path, "unpacked bytes", [sum(sizes)], MAX_STORED_BYTES)
    return Measurements.load(path)


def _own(path: Path, read: Callable[[Path], Measurements], options: FileOptions) -> Measurements:
    """One of metahil's files. It states its bench in full, so options can only agree with it."""
    require_within(path, "bytes", [path.stat().st_size], MAX_STORED_BYTES)
    try:
        found = read(path)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path}: cut short or damaged ({error})") from error
    if not len(found):
        raise InputError(f"{path}: it holds no probes")
    facts: dict[str, Any] = {"frequency_hz": found.layout.frequency_hz, "phase": found.phase}
    if len(found.layout.surfaces) == 1:
        (spec,) = found.layout.surfaces.values()
        pitch_m = spec.pitch_m[0] if spec.pitch_m[0] == spec.pitch_m[1] else spec.pitch_m
        facts |= {"surface": spec.shape, "bits": bits_for(spec.levels)}
        facts |= {"pitch_m": pitch_m, "gap_m": spec.gap_m}
    for key, value in options.model_dump(exclude_none=True).items():
        if facts.get(key) != (options.shape if key == "surface" else value):
            held = f" ({key} is {facts[key]})" if key in facts else ""
            raise InputError(
                f"{path}: metahil's own files describe themselves{held}; "
                f"leave out --{key.replace('_', '-')}"
            )
    return replace(found, provenance={"source": found.provenance} if found.provenance else {})
