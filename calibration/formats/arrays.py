"""Probes in an .npz or a .mat file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hil.calibration.formats.conditions import arranged, changes_channel, conditions_table, selected
from hil.calibration.formats.options import (
    PORT_OPTIONS,
    READING_OPTIONS,
    TABLE_OPTIONS,
    FileOptions,
)
from hil.calibration.formats.recording import Recording, amplitudes
from hil.calibration.formats.structs import read_structs
from hil.calibration.formats.variables import (
    Arrays,
    listed,
    read_fields,
    read_variables,
    variable_names,
)
from hil.common.errors import InputError
from hil.common.headings import in_words
from hil.common.limits import MAX_CODES, MAX_VALUES

_LIMITS = {
    "codes": MAX_CODES,
    "response": MAX_VALUES,
    "power_dbm": MAX_VALUES,
    "frequency_hz": MAX_VALUES,
    "tones_hz": MAX_VALUES,
    "pitch_m": 2,
    "gap_m": 1,
    "bits": 1,
}


def read_arrays(path: Path, options: FileOptions) -> Recording:
    """The probes in plain arrays or in MATLAB structs, with the angles that stand beside them."""
    options.refuse(TABLE_OPTIONS + PORT_OPTIONS, path, "it holds arrays, not a table or ports")
    names = variable_names(path)
    plain = {name.lower() for name in names}
    named = any(getattr(options, option) for option in READING_OPTIONS)
    if path.suffix.lower() != ".mat" or (
        "codes" in plain and plain & {"response", "power_dbm"} and not named
    ):
        options.refuse(READING_OPTIONS, path, "its arrays have fixed names and units")
        recording = _plain_arrays(path, options)
        others = [name for name in names if name.lower() not in _LIMITS]
        fields = read_fields(path, [name for name in others if changes_channel(_words(name))])
    else:
        fields = read_fields(path, names)
        recording, options = read_structs(path, fields, options)
    probes = len(recording.codes)
    conditions = {
        name: array
        for name, array in fields.items()
        if array.shape[:1] == (probes,)
        and array.size <= 3 * probes  # a number, or a point in space
        and changes_channel(_words(name))
        and name not in recording.account.columns
    }
    table = conditions_table(path, conditions, probes)
    table = replace(table, columns=[_words(name) for name in conditions])
    if options.where:
        kept = np.flatnonzero(selected(table, options, recording.account))
        recording, table = recording.rows(kept), table.take(kept)
    return arranged(recording, table, table.columns, options)


def _words(name: str) -> str:
    """A variable's name as that of a column: `setup.rxAngle` gives `rx_angle`."""
    return in_words(name.rpartition(".")[2])


def _plain_arrays(path: Path, options: FileOptions) -> Recording:
    """The variables `codes` and `response` (or `power_dbm`), and the nominal values."""
    from_matlab = path.suffix.lower() == ".mat"
    arrays = _filled(path, read_variables(path, _LIMITS, _choose))
    name = "response" if "response" in arrays else "power_dbm"
    for key, array in arrays.items():
        if array.dtype.kind == "c" and key != "response":
            raise InputError(f"{path}: {key} must be real")
    nominal: dict[str, Any] = {
        key: _plain(arrays[key]) for key in ("pitch_m", "gap_m", "bits") if key in arrays
    }
    if nominal.get("gap_m") == 0:  # as a script that also serves stacks saves one layer
        del nominal["gap_m"]
    frequencies_hz = _frequencies_hz(path, arrays, options, nominal)
    stacked = bool(options.gap_m or nominal.get("gap_m"))
    codes = _codes(path, arrays["codes"], options, from_matlab, stacked)
    response = _response(path, name, arrays[name], len(codes), frequencies_hz, from_matlab)

    def place(probe: int) -> str:
        return f"{path}, probe " + (f"({probe + 1})" if from_matlab else f"[{probe}]")

    if name == "power_dbm":
        response = amplitudes(response, place)
    elif response.dtype.kind != "c" and (
        options.phase is None or (options.phase == "power" and (response < 0).any())
    ):
        raise InputError(
            f"{path}: response is not complex. Save powers in dBm as power_dbm; for magnitudes "
            "give --phase power, and for real amplitudes --phase known"
        )
    has_phase = name == "response"
    return Recording(
        path, codes, response, place, "known" if has_phase else "power", frequencies_hz, nominal
    )


def _choose(path: Path, found: dict[str, str], held: list[str]) -> None:
    if "codes" not in found or not {"response", "power_dbm"} & set(found):
        raise InputError(
            f"{path}: it needs the variables codes and response (or power_dbm), and has "
            f"{listed(held)}"
        )
    if "response" in found:
        found.pop("power_dbm", None)


def _filled(path: Path, arrays: Arrays) -> Arrays:
    """Without the optional variables that are empty, as MATLAB's `[]` is."""
    for key in ("codes", "response", "power_dbm"):
        if key in arrays and not (arrays[key].size and arrays[key].ndim):
            raise InputError(f"{path}: {key} holds no probes")
    return {key: array for key, array in arrays.items() if array.size}


def _plain(array: np.ndarray) -> Any:
    return array.item() if array.size == 1 else tuple(array.ravel().tolist())


def _frequencies_hz(
    path: Path, arrays: Arrays, options: FileOptions, nominal: dict[str, Any]
) -> np.ndarray | None:
    """Each tone's frequency, if the file gives them. A lone carrier goes into `nominal`."""
    listed = arrays.get("frequency_hz", np.empty(0)).ravel().astype(float)
    if listed.size > 1:
        return listed
    if listed.size:
        nominal["frequency_hz"] = listed.item()
    if "tones_hz" not in arrays:
        return None
    tones_hz = arrays["tones_hz"].ravel().astype(float)
    if not (carrier_hz := nominal.get("frequency_hz") or options.frequency_hz):
        raise InputError(f"{path}: tones_hz are offsets from the carrier; give --frequency-hz")
    if not (np.abs(tones_hz) < carrier_hz / 2).all():
        raise InputError(f"{path}: tones_hz must be offsets from the carrier, {carrier_hz:g} Hz")
    return carrier_hz + tones_hz


def _codes(
    path: Path, codes: np.ndarray, options: FileOptions, from_matlab: bool, stacked: bool
) -> np.ndarray:
    if not 2 <= codes.ndim <= 4:
        raise InputError(
            f"{path}: codes must have shape [n, layers, rows, cols], not {list(codes.shape)}"
        )
    if codes.ndim != 3:
        return codes
    # MATLAB drops a last axis of length 1, so this may also be [n, layers, rows] of one column.
    if from_matlab and codes.shape[1] == 1:
        return codes[..., None]
    if stacked and options.surface is None:
        raise InputError(
            f"{path}: there is a gap_m, but codes has shape {list(codes.shape)}; give --surface"
        )
    shape = options.shape
    if shape and codes.shape[1:] == (shape[0], shape[1] * shape[2]):
        return codes.reshape(len(codes), *shape)
    return codes[:, None]


def _response(
    path: Path,
    name: str,
    values: np.ndarray,
    probes: int,
    frequencies_hz: np.ndarray | None,
    from_matlab: bool,
) -> np.ndarray:
    """`values` as `[n, tones, rx, tx]`."""
    held = list(values.shape)
    if held == [1, probes]:
        values = values.T
    tones = 1 if frequencies_hz is None else len(frequencies_hz)
    axes = list(values.shape[1:])
    unclear = len(axes) == 1 and axes[0] > 1 and tones == 1 and not from_matlab
    if len(values) != probes or len(axes) > 3 or unclear:
        raise InputError(
            f"{path}: codes holds {probes} patterns, so {name} must have shape [{probes}, rx, tx] "
            f"or [{probes}, tones, rx, tx], not {held}"
        )
    if len(axes) < 3 and tones == 1:
        axes.insert(0, 1)
    axes = [*axes, 1, 1, 1][:3]
    if frequencies_hz is not None and axes[0] != tones:
        raise InputError(f"{path}: there are {tones} frequencies, but {name} has shape {held}")
    return values.reshape(probes, *axes)
