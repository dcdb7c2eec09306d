"""Cell tables: the complex response of a unit cell for each integer code."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from drivers.delimited import read_table
from drivers.errors import InputError

MAX_BITS = 8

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
        lambda names: {"re", "im"} <= set(names) or _polar_columns(names) is not None,
        "'re' and 'im', or a magnitude and a phase",
    )
    if polar := _polar_columns(table.columns):
        magnitude, phase = (table.numbers(name) for name in polar)
        if "db" in polar[0]:
            magnitude = 10 ** (magnitude / 20)
        elif (magnitude < 0).any():
            raise InputError(f"{path}: {polar[0]} is negative; if it is in dB, name it mag_db")
        if "rad" not in polar[1]:
            if "deg" not in polar[1] and np.abs(phase).max() <= 2 * np.pi:
                raise InputError(f"{path}: name the phase column phase_deg or phase_rad")
            phase = np.deg2rad(phase)
        values = magnitude * np.exp(1j * phase)
    else:
        values = table.numbers("re") + 1j * table.numbers("im")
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


def _polar_columns(names: Sequence[str]) -> tuple[str, str] | None:
    def first(stem: str) -> str | None:
        return next((name for name in names if re.match(rf"({stem})(?![a-z])", name)), None)

    magnitude, phase = first("mag|magnitude|amplitude"), first("phase|angle")
    return (magnitude, phase) if magnitude and phase else None
