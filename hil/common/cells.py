"""Cell tables: the complex response of a unit cell for each integer code."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hil.common.errors import InputError
from hil.common.tables import Table, read_table

MAX_BITS = 8
_MAX_GAIN_DB = 100
_CARTESIAN = (["re|real"], ["im|imag|imaginary"])
# Beside a phase column, an angle is that of incidence.
_POLAR = (["(mag|magnitude|amplitude)(db)?"], ["phase(deg|rad)?", "angle"])

CellTable = tuple[complex, ...]


def ideal_table(bits: int) -> CellTable:
    """Code c gives `exp(+j 2 pi c / 2^bits)`."""
    if not 1 <= bits <= MAX_BITS:
        raise InputError(f"bits must be 1 to {MAX_BITS}, not {bits}")
    return tuple(np.exp(2j * np.pi * np.arange(2**bits) / 2**bits).round(15).tolist())


def read_cell_table(path: Path) -> CellTable:
    """Read a measured table: one row a code, in order or numbered by a `code` column.

    The columns are `re` and `im`, or a magnitude and a phase. A magnitude is in dB when its
    name says so, and a phase is in degrees unless its name says radians.
    """
    table = read_table(
        path,
        lambda names: _has(names, _CARTESIAN) or _has(names, _POLAR),
        "'re' and 'im', or a magnitude and a phase",
    )
    if _has(table.columns, _CARTESIAN):
        real, imaginary = (table.numbers(_column(table, stems)) for stems in _CARTESIAN)
        values = real + 1j * imaginary
    else:
        values = _polar(table)
    if not 2 <= len(values) <= 2**MAX_BITS:
        raise InputError(f"{path}: a cell table has 2 to {2**MAX_BITS} rows, not {len(values)}")
    if "code" in table.columns:
        codes = table.numbers("code")
        if not np.array_equal(np.sort(codes), np.arange(len(values))):
            raise InputError(f"{path}: the codes must be 0 to {len(values) - 1}, once each")
        values = values[np.argsort(codes)]
    if np.allclose(values, values[0]):
        raise InputError(f"{path}: every code has the same response")
    return tuple(values.tolist())


def _polar(table: Table) -> np.ndarray:
    names = [_column(table, stems) for stems in _POLAR]
    magnitude, phase = (table.numbers(name) for name in names)
    magnitude_unit, phase_unit = (
        name.replace("_", "") + " " + table.units.get(name, "") for name in names
    )
    if "db" in magnitude_unit:
        if magnitude.max() > _MAX_GAIN_DB:
            raise InputError(f"{table.path}: {names[0]} reaches {magnitude.max():g} dB")
        magnitude = 10 ** (magnitude / 20)
    elif (magnitude < 0).any():
        raise InputError(f"{table.path}: {names[0]} is negative; if it is in dB, name it mag_db")
    if "rad" not in phase_unit:
        if not re.search("deg|°", phase_unit) and np.abs(phase).max() <= 2 * np.pi:
            raise InputError(f"{table.path}: name the phase column phase_deg or phase_rad")
        phase = np.deg2rad(phase)
    return magnitude * np.exp(1j * phase)


def _matches(names: Sequence[str], stems: Sequence[str]) -> list[str]:
    """The columns that hold, as a word, the first of `stems` that any does."""
    for stem in stems:
        if found := [name for name in names if re.search(rf"(^|_)({stem})(?![a-z])", name)]:
            return found
    return []


def _has(names: Sequence[str], pair: Sequence[Sequence[str]]) -> bool:
    first, second = (set(_matches(names, stems)) for stems in pair)
    return bool(first - second and second - first)  # a title may hold both words in one cell


def _column(table: Table, stems: Sequence[str]) -> str:
    found = _matches(table.columns, stems)
    if len(found) > 1:
        raise InputError(f"{table.path}: keep only one of the columns {', '.join(found)}")
    return found[0]
