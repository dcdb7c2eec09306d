"""Named arrays of numbers from NumPy's .npz and MATLAB's .mat, both v5 and the HDF5 of v7.3."""

import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from scipy.io import matlab

from hil.common.errors import InputError
from hil.common.limits import require_within

Arrays = dict[str, np.ndarray]
# Takes the path, the file's spelling of each wanted name that it has, and a list of all its names.
# It refuses a file that lacks some, and may drop others.
Choice = Callable[[Path, dict[str, str], list[str]], None]

_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
# What the three libraries raise on a damaged file.
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, LookupError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, matlab.MatReadError),
)


def read_variables(path: Path, limits: Mapping[str, int], choose: Choice) -> Arrays:
    """The variables of `limits` that the file has, in any letter case, each within its limit."""
    reader = _Reader(path, limits, choose)
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        if path.suffix.lower() != ".mat":
            return reader.npz()
        return reader.hdf5() if h5py.is_hdf5(path) else reader.mat()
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
        with self.path.open("rb") as file:
            held = {name: (shape, kind) for name, shape, kind in matlab.whosmat(file)}
            wanted = self._wanted(held)
            for key, name in wanted.items():
                self._admit(key, held[name][0], held[name][1].startswith(_MATLAB_NUMBERS))
            loaded = matlab.loadmat(file, variable_names=list(wanted.values()))
        for key, name in wanted.items():  # a sparse logical array is listed as a plain one
            self._admit(key, (), isinstance(loaded[name], np.ndarray))
        return {key: loaded[name] for key, name in wanted.items()}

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
                if data.attrs.get("MATLAB_empty"):
                    values = np.empty(0)
                elif compound:
                    parts = data[()]
                    values = parts["real"].astype(complex)
                    values.imag = parts["imag"]
                else:
                    values = np.asarray(data[()])
                arrays[key] = values.T  # MATLAB's first axis is HDF5's last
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
