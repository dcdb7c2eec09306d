"""Named arrays of numbers from NumPy's .npz and MATLAB's .mat, both v5 and the HDF5 of v7.3."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import matlab

from hil.common.errors import InputError
from hil.common.limits import MAX_CODES, MAX_STORED_BYTES, require_within

Arrays = dict[str, np.ndarray]
# Takes the path, the file's spelling of each wanted name that it has, and a list of all its names.
# It refuses a file that lacks some, and may drop others.
Choice = Callable[[Path, dict[str, str], list[str]], None]

_MAX_DEPTH = 8  # of structs and cells within one another
_MAT_HEADER_BYTES, _MAT_COMPRESSED = 128, 15
_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
# What the three libraries raise on a damaged file.
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, LookupError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, matlab.MatReadError),
)


def read_variables(path: Path, limits: Mapping[str, int], choose: Choice) -> Arrays:
    """The variables of `limits` that the file has, in any letter case, each within its limit."""
    reader = _Reader(path, limits, choose)
    with _reading(path):
        if path.suffix.lower() != ".mat":
            return reader.npz()
        return reader.hdf5() if h5py.is_hdf5(path) else reader.mat()


def variable_names(path: Path) -> list[str]:
    """The names of a file's variables, but for MATLAB's objects."""
    with _reading(path):
        if path.suffix.lower() != ".mat":
            with zipfile.ZipFile(path) as archive:
                return [name.removesuffix(".npy") for name in archive.namelist()]
        if not h5py.is_hdf5(path):
            return list(_mat_variables(path))
        with h5py.File(path, "r") as file:
            return [name for name in file if not name.startswith("#")]


def read_fields(path: Path, names: Sequence[str]) -> Arrays:
    """The numbers and texts in these variables, by dotted name and without axes of length 1.

    The items of a cell array or a struct array are stacked along a new first axis. What cannot be
    stacked, and objects, are left out.
    """
    with _reading(path):
        if path.suffix.lower() != ".mat":
            held = {name: _npz_field(path, name) for name in names}
        elif h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                sizes: list[int] = []
                file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
                require_within(path, "unpacked bytes", [sum(sizes)], MAX_STORED_BYTES)
                held = {name: _from_hdf5(file[name]) for name in names}
        else:
            parts = {
                name: part.file for name, part in _mat_variables(path).items() if name in names
            }
            unpacked = sum(map(_unpacked_bytes, parts.values()))
            require_within(path, "unpacked bytes", [unpacked], MAX_STORED_BYTES)
            held = {name: matlab.loadmat(parts[name], simplify_cells=True)[name] for name in names}
        return {name.lstrip("."): array for name, array in _flattened(held).items()}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path}: cut short, damaged or not a {path.suffix} file ({error})"
        ) from error


def listed(names: list[str]) -> str:
    """The first of a file's `names`, for a message."""
    return ", ".join(names[:20]) or "none"


@dataclass(frozen=True)
class _MatVariable:
    shape: tuple[int, ...]
    kind: str
    file: io.BytesIO  # a .mat file that holds it


def _mat_variables(path: Path) -> dict[str, _MatVariable]:
    """SciPy cannot list a file with a string, a datetime or a table, so each is listed alone."""
    require_within(path, "bytes", [path.stat().st_size], MAX_STORED_BYTES)
    whole, found = io.BytesIO(path.read_bytes()), {}
    is_v4 = matlab.matfile_version(whole)[0] == 0
    for _, file in [("", whole)] if is_v4 else matlab.varmats_from_mat(whole):
        with contextlib.suppress(TypeError):
            for name, shape, kind in matlab.whosmat(file):
                found[name] = _MatVariable(shape, kind, file)
    found.pop("__function_workspace__", None)
    return found


def _unpacked_bytes(file: io.BytesIO) -> int:
    """The size of a lone variable, which a compressed one states in its first eight bytes."""
    content = file.getvalue()
    tag = np.dtype(">u4" if content[126:128] == b"MI" else "<u4")
    body = content[_MAT_HEADER_BYTES:]
    if len(body) < 8 or np.frombuffer(body, tag, 1)[0] != _MAT_COMPRESSED:
        return len(body)
    return int(np.frombuffer(zlib.decompressobj().decompress(body[8:], 8), tag)[1])


def _npz_field(path: Path, name: str) -> np.ndarray | None:
    with zipfile.ZipFile(path) as archive:
        size = archive.getinfo(f"{name}.npy").file_size
        require_within(path, f"bytes in {name}", [size], MAX_CODES)
        with archive.open(f"{name}.npy") as file, contextlib.suppress(ValueError):  # a pickle
            return np.lib.format.read_array(file, allow_pickle=False)
    return None


def _from_hdf5(item: h5py.Group | h5py.Dataset, depth: int = 0) -> Any:
    """A v7.3 variable as dictionaries, lists and arrays. An object gives None."""
    kind = np.bytes_(item.attrs.get("MATLAB_class", b"double")).decode()
    known = kind.startswith((*_MATLAB_NUMBERS, "struct", "cell", "char"))
    if not known or item.attrs.get("MATLAB_empty") or depth > _MAX_DEPTH:
        return None
    if isinstance(item, h5py.Group):
        return {name: _from_hdf5(child, depth + 1) for name, child in item.items()}
    values = _dataset(item)
    if h5py.check_ref_dtype(item.dtype):
        return [_from_hdf5(item.file[reference], depth + 1) for reference in values.ravel()]
    return np.array(["".join(map(chr, row)) for row in values]) if kind == "char" else values


def _dataset(data: h5py.Dataset) -> np.ndarray:
    values = np.asarray(data[()])
    if data.dtype.names == ("real", "imag"):
        parts, values = values, values["real"].astype(complex)
        values.imag = parts["imag"]
    return values.T  # MATLAB's first axis is HDF5's last


def _flattened(value: Any) -> Arrays:
    """The arrays in nested dictionaries and lists, each under a dot and its path."""
    if isinstance(value, dict):
        return {
            f".{key}{name}": array
            for key, item in value.items()
            for name, array in _flattened(item).items()
        }
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        items = [_flattened(item) for item in value]
        if len(items) < 2:
            return items[0] if items else {}
        return {
            name: np.stack([item[name] for item in items])
            for name, first in items[0].items()
            if all(name in item and item[name].shape == first.shape for item in items)
        }
    array = np.asarray(value)
    return {"": array.squeeze()} if array.dtype.kind in "biufcU" and array.size else {}


@dataclass(frozen=True)
class _Reader:
    path: Path
    limits: Mapping[str, int]
    choose: Choice

    def npz(self) -> Arrays:
        arrays, npy = {}, np.lib.format
        with zipfile.ZipFile(self.path) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            for key, name in self._wanted(members).items():
                with archive.open(members[name]) as file:
                    first = npy.read_magic(file) == (1, 0)
                    header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
                    shape, _, dtype = header(file)
                    self._admit(key, shape, dtype.kind in "biufc")
                    file.seek(0)
                    arrays[key] = npy.read_array(file, allow_pickle=False)
        return arrays

    def mat(self) -> Arrays:
        arrays, held = {}, _mat_variables(self.path)
        for key, name in self._wanted(held).items():
            self._admit(key, held[name].shape, held[name].kind.startswith(_MATLAB_NUMBERS))
            arrays[key] = matlab.loadmat(held[name].file, variable_names=[name])[name]
            # A sparse logical array is listed as a plain one.
            self._admit(key, (), isinstance(arrays[key], np.ndarray))
        return arrays

    def hdf5(self) -> Arrays:
        arrays = {}
        with h5py.File(self.path, "r") as file:
            for key, name in self._wanted(file).items():
                data = file[name]
                kind = np.bytes_(data.attrs.get("MATLAB_class", b"double")).decode()
                self._admit(key, (), isinstance(data, h5py.Dataset))
                compound = data.dtype.names == ("real", "imag")
                plain = compound or data.dtype.kind in "biufc"
                self._admit(key, data.shape, kind.startswith(_MATLAB_NUMBERS) and plain)
                arrays[key] = np.empty(0) if data.attrs.get("MATLAB_empty") else _dataset(data)
        return arrays

    def _wanted(self, names: Iterable[str]) -> dict[str, str]:
        """The variables that are read, as the file spells them, by their lower-case names."""
        names, found = list(names), dict[str, str]()
        for name in names:
            if name.lower() in self.limits and found.setdefault(name.lower(), name) != name:
                raise InputError(f"{self.path}: it has both {found[name.lower()]} and {name}")
        self.choose(self.path, found, [name for name in names if not name.startswith("#")])
        return found

    def _admit(self, key: str, shape: Sequence[int], numeric: bool) -> None:
        if not numeric:
            raise InputError(f"{self.path}: {key} must be a plain array of numbers")
        require_within(self.path, f"values in {key}", shape, self.limits[key])
