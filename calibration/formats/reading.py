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
from hil.calibration.formats.conditions import conditions_table, selected
from hil.calibration.formats.logs import read_log
from hil.calibration.formats.options import FileOptions
from hil.calibration.formats.recording import Account, assemble
from hil.calibration.measurements import Measurements
from hil.common.errors import InputError
from hil.common.limits import MAX_STORED_BYTES, require_within
from hil.common.patterns import bits_for
from hil.common.progress import log
from hil.common.stored import JOURNAL_FILE, MEASUREMENTS_FILE
from hil.common.tables import TABLES

KIND = "measurement file"
_NO_OPTIONS = FileOptions()


def read_measurements(path: str | Path, options: FileOptions = _NO_OPTIONS) -> Measurements:
    """The measurements in a file or folder of any supported kind.

    Args:
        path: A table, a workbook, arrays, one of metahil's own files, or a folder.
        options: What the file does not say itself.

    Returns:
        The probes. Their provenance has the file's `name`; under `columns` how each was understood;
        under `rows` which were left out; under `assumed` whatever neither the file nor the options
        stated; and under `source` the provenance that one of metahil's own files carries.

    Raises:
        InputError: The file cannot be read, is ambiguous, or mixes different channels.
    """
    path = Path(path).expanduser()
    try:
        found = _read((path.is_dir() and _own_file_in(path)) or path, options)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error})") from error
    if assumed := found.provenance.get("assumed"):
        log.info("%s does not state these, so they are assumed: %s", path, json.dumps(assumed))
    for note in found.provenance.get("rows", ()):
        log.info("%s: %s", path, note)
    name = path.absolute().name
    return replace(found, provenance={"kind": KIND, "name": name, **found.provenance})


def _read(path: Path, options: FileOptions) -> Measurements:
    if path.is_dir():
        return assemble(read_log(path, options), options)
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"{path}: no such file or folder")
    if suffix in (".h5", ".hdf5"):
        return _own(path, _hdf5, options)
    if suffix == ".journal":
        return _own(path, journal.read_journal, options)
    if suffix in (".npz", ".mat"):
        return assemble(read_arrays(path, options), options)
    if suffix not in (*TABLES, ""):
        raise InputError(
            f"{path}: measurements are .h5, .journal, .npz, .mat or .csv files, workbooks, or a "
            "folder of logs or sweeps"
        )
    if path.name == exported.INDEX_NAME and path.with_name(exported.DESCRIPTION_NAME).is_file():
        return _own(path, exported.read_exported, options)
    return assemble(read_log(path, options), options)


def _own_file_in(folder: Path) -> Path | None:
    files = {path.name.lower(): path for path in folder.iterdir()}
    names = [MEASUREMENTS_FILE, JOURNAL_FILE]
    if exported.DESCRIPTION_NAME in files:
        names.append(exported.INDEX_NAME)
    return next((files[name] for name in names if name in files), None)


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
    moving = found.provenance.get("moving") or (options.moving if found.at else None)
    if moving:
        facts["moving"] = moving
    if len(found.layout.surfaces) == 1:
        (spec,) = found.layout.surfaces.values()
        pitch_m = spec.pitch_m[0] if spec.pitch_m[0] == spec.pitch_m[1] else spec.pitch_m
        facts |= {"surface": spec.shape, "bits": bits_for(spec.levels)}
        facts |= {"pitch_m": pitch_m, "gap_m": spec.gap_m, "tied": spec.tied}
    for key, value in options.model_dump(exclude_none=True, exclude={"where"}).items():
        if facts.get(key) != (options.shape if key == "surface" else value):
            held = f" ({key} is {facts[key]})" if key in facts else ""
            raise InputError(
                f"{path}: metahil's own files describe themselves{held}; "
                f"leave out --{key.replace('_', '-')}"
            )
    account = Account()
    if options.where:
        found = found.rows(selected(conditions_table(path, found.at, len(found)), options, account))
    provenance = {"source": found.provenance, "moving": moving, "rows": account.rows}
    return replace(found, provenance={key: value for key, value in provenance.items() if value})
