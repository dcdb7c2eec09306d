"""NumPy's .npz and MATLAB's .mat, both v5 and the HDF5 of v7.3."""

import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import matlab

from calibration.formats.limits import MAX_CODES, MAX_VALUES, require_within
from calibration.formats.options import FileOptions
from calibration.formats.recording import Recording, amplitudes
from drivers.errors import InputError

Arrays = dict[str, np.ndarray]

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
_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
# What the three libraries raise on a damaged file.
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, LookupError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, matlab.MatReadError),
)


def read_arrays(path: Path, options: FileOptions) -> Recording:
    """The variables `codes` and `response` (or `power_dbm`), and the nominal values."""
    from_matlab = path.suffix.lower() == ".mat"
    try:
        arrays = (_hdf5 if h5py.is_hdf5(path) else _mat)(path) if from_matlab else _npz(path)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path}: cut short, damaged or not a {path.suffix} file ({error})"
        ) from error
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


def _wanted(path: Path, names: Iterable[str]) -> dict[str, str]:
    """The variables that are read, as the file spells them, by their lower-case names."""
    names, found = list(names), dict[str, str]()
    for name in names:
        if name.lower() in _LIMITS and found.setdefault(name.lower(), name) != name:
            raise InputError(f"{path}: it has both {found[name.lower()]} and {name}")
    if "codes" not in found or not {"response", "power_dbm"} & set(found):
        held = ", ".join(name for name in names[:20] if not name.startswith("#")) or "none"
        raise InputError(
            f"{path}: it needs the variables codes and response (or power_dbm), and has {held}"
        )
    if "response" in found:
        found.pop("power_dbm", None)
    return found


def _admit(path: Path, key: str, shape: Sequence[int], numeric: bool) -> None:
    if not numeric:
        raise InputError(f"{path}: {key} must be a plain array of numbers")
    require_within(path, f"values in {key}", shape, _LIMITS[key])


def _npz(path: Path) -> Arrays:
    arrays, npy = {}, np.lib.format
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        for key, name in _wanted(path, members).items():
            with archive.open(members[name]) as file:
                first = npy.read_magic(file) == (1, 0)
                header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
                shape, _, dtype = header(file)
                _admit(path, key, shape, dtype.kind in "biufc")
                file.seek(0)
                arrays[key] = npy.read_array(file, allow_pickle=False)
    return _filled(path, arrays)


def _mat(path: Path) -> Arrays:
    with path.open("rb") as file:
        held = {name: (shape, kind) for name, shape, kind in matlab.whosmat(file)}
        wanted = _wanted(path, held)
        for key, name in wanted.items():
            _admit(path, key, held[name][0], held[name][1].startswith(_MATLAB_NUMBERS))
        loaded = matlab.loadmat(file, variable_names=list(wanted.values()))
    for key, name in wanted.items():  # a sparse logical array is listed as a plain one
        _admit(path, key, (), isinstance(loaded[name], np.ndarray))
    return _filled(path, {key: loaded[name] for key, name in wanted.items()})


def _hdf5(path: Path) -> Arrays:
    arrays = {}
    with h5py.File(path, "r") as file:
        for key, name in _wanted(path, file).items():
            data = file[name]
            kind = np.bytes_(data.attrs.get("MATLAB_class", b"double")).decode()
            _admit(path, key, (), isinstance(data, h5py.Dataset))
            compound = data.dtype.names == ("real", "imag")
            numeric = kind.startswith(_MATLAB_NUMBERS) and (compound or data.dtype.kind in "biufc")
            _admit(path, key, data.shape, numeric)
            if data.attrs.get("MATLAB_empty"):
                values = np.empty(0)
            elif compound:
                parts = data[()]
                values = parts["real"].astype(complex)
                values.imag = parts["imag"]
            else:
                values = np.asarray(data[()])
            arrays[key] = values.T  # MATLAB's first axis is HDF5's last
    return _filled(path, arrays)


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
