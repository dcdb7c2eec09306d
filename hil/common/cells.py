"""Cell tables: the complex response of a unit cell for each integer code."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hil.common.errors import InputError
from hil.common.headings import HERTZ, columns_named, split_unit, unit_in
from hil.common.measured_cells import MeasuredCells
from hil.common.tables import Table, number_in, read_table

MAX_BITS = 8
MAX_DAC_BITS = 16
_MAX_GAIN_DB = 100
_MAX_BARE_MAGNITUDE = 10  # a larger one with no unit is more likely a percentage or a loss
_LOWEST_BARE_HZ = 1e6

# Words that a heading holds, best first. Beside a phase column, an angle is that of incidence.
_LOSS = "(loss|attenuation)(db)?"
_CARTESIAN = (["re|real"], ["im|imag|imaginary"])
_POLAR = (
    ["(mag|magnitude|amp|amplitude)(db)?", _LOSS, "(s11|s21|gain|reflection|transmission)_db"],
    ["phase(deg|rad)?", "(s11|s21)_(deg|rad)", "angle"],
)
# Whole headings without their unit, best first.
_COUNTING = "(_?(id|index|no|nr|number|dec|decimal|word))?"
_STATE = (rf"((?!dac)\w+_)?code{_COUNTING}", rf"(\w+_)?states?{_COUNTING}", r"(\w+_)?bits?")
_WORD = "dac(_?(word|code|value|counts?|setting))?|word"
_BIAS = r"(\w+_)?(bias|voltage|volts?)|v|v_?(b|bias|dc|ctrl)"
_FREQUENCY = "f|freq|frequency"
_CONDITION = r"(\w+_)?(angle|incidence|theta|polari[sz]ation)"

CellTable = tuple[complex, ...]


def ideal_table(bits: int) -> CellTable:
    """Code c gives `exp(+j 2 pi c / 2^bits)`."""
    if not 1 <= bits <= MAX_BITS:
        raise InputError(f"bits must be 1 to {MAX_BITS}, not {bits}")
    return tuple(np.exp(2j * np.pi * np.arange(2**bits) / 2**bits).round(15).tolist())


def read_cell_table(path: Path, frequency_hz: float | None = None) -> CellTable:
    """The response of each code at `frequency_hz`, from a file that `read_cells` reads."""
    return tuple(read_cells(path).reduced(2**MAX_BITS, frequency_hz).at(frequency_hz).tolist())


def read_cells(path: Path) -> MeasuredCells:
    """Read a measured table: one row for each state, or for each state and frequency.

    The response is `re` and `im`, or a magnitude or loss and a phase. A `code` or `state` column
    orders the states; without one they stand in the file's order.

    Raises:
        InputError: A unit is unclear, or a state is missing or given twice.
    """
    table = read_table(
        path,
        lambda names: _has(names, _CARTESIAN) or _has(names, _POLAR),
        "'re' and 'im', or a magnitude and a phase",
    )
    is_cartesian = _has(table.columns, _CARTESIAN)
    first, second = (_column(table, stems) for stems in (_CARTESIAN if is_cartesian else _POLAR))
    if is_cartesian:
        values = table.numbers(first) + 1j * table.numbers(second)
    else:
        values = _magnitude(table, first) * np.exp(1j * _phase_rad(table, second))
    others = [name for name in table.columns if name not in (first, second)]
    for name in columns_named(others, [_CONDITION]):
        if len(set(table.text(name))) > 1:
            raise InputError(f"{path}: {table.heading(name)} varies; keep the rows of one value")
    frequencies_hz, band = _frequencies(table, others)
    numbers, words, bias_v = _numbers(table, others), _words(table, others), _bias_v(table, others)
    keys = [key for key in (words, bias_v) if key is not None]
    state = numbers if numbers is not None else _in_order_seen(keys[0]) if keys else _counted(band)
    rows = _rows(table, band, state, frequencies_hz)
    if np.allclose(values[rows], values[rows[:, :1]]):
        raise InputError(f"{path}: every code has the same response")
    if words is None and numbers is not None and rows.shape[1] > 2**MAX_BITS:
        words = numbers  # too many to be codes, and they must still reach the board
    if words is not None and (
        (words[rows] != words[rows[0]]).any() or len(set(words)) < rows.shape[1]
    ):
        raise InputError(f"{path}: each state needs one DAC word, which no other state has")
    by_state = (None if column is None else column[rows[0]] for column in (words, bias_v))
    return MeasuredCells(path, values[rows], frequencies_hz, *by_state)


def _unit(table: Table, name: str) -> str:
    """A column's unit, which may also stand inside its heading, as in `mag_db_s11`."""
    inside = [unit for unit in map(unit_in, name.split("_")) if unit in ("db", "deg", "rad")]
    return table.unit(name) or next(iter(inside), "")


def _magnitude(table: Table, name: str) -> np.ndarray:
    values, unit = table.numbers(name), _unit(table, name)
    place = f"{table.path}: {table.heading(name)}"
    if _matches([name], [_LOSS]):
        if unit != "db":
            raise InputError(f"{place} is a loss, so give it in dB and name it loss_db")
        if values.min() < 0 < values.max():
            raise InputError(f"{place} has both signs; give the magnitude instead, as mag_db")
        values = -np.abs(values)  # labs write a loss with either sign
    if unit == "db":
        if values.max() > _MAX_GAIN_DB:
            raise InputError(f"{place} reaches {values.max():g} dB")
        return 10 ** (values / 20)
    if unit not in ("", "lin", "%"):
        raise InputError(f"{place} is in {unit}; give a ratio, in dB, in % or linear")
    if (values < 0).any():
        raise InputError(f"{place} is negative; if it is in dB, name it mag_db")
    if not unit and values.max() > _MAX_BARE_MAGNITUDE:
        raise InputError(f"{place} reaches {values.max():g}; name it mag_pct, mag_db or mag_lin")
    return values / 100 if unit == "%" else values


def _phase_rad(table: Table, name: str) -> np.ndarray:
    values, unit = table.numbers(name), _unit(table, name)
    if unit not in ("deg", "rad") and (unit or np.abs(values).max() <= 2 * np.pi):
        raise InputError(f"{table.path}: name the phase column phase_deg or phase_rad")
    return values if unit == "rad" else np.deg2rad(values)


def _frequencies(table: Table, names: list[str]) -> tuple[np.ndarray | None, np.ndarray]:
    """The distinct frequencies in Hz, if any are stated, and each row's index into them."""
    named = columns_named(names, [_FREQUENCY])
    name = _only(table, [n for n in names if n in named or split_unit(n)[1] in HERTZ])
    if name is None:
        return None, np.zeros(len(table), int)
    values, unit = table.numbers(name), table.unit(name)
    if unit not in HERTZ and (unit or values.min() < _LOWEST_BARE_HZ):
        raise InputError(f"{table.path}: give {table.heading(name)} its unit, as in 'Freq (GHz)'")
    return np.unique((values * HERTZ.get(unit, 1.0)).round(3), return_inverse=True)


def _numbers(table: Table, names: list[str]) -> np.ndarray | None:
    """Each row's code, if a column names the states."""
    varying = [name for name in columns_named(names, _STATE) if len(set(table.text(name))) > 1]
    named = (columns_named(varying, [form]) for form in _STATE)
    name = _only(table, next(filter(None, named), []))
    if name is None:
        return None
    texts = [text.lower().removeprefix("'") for text in table.text(name)]
    if set(texts) == {"off", "on"}:
        return np.array([text == "on" for text in texts], int)
    if all(text[:1].isalpha() for text in texts) and table.unit(name) != "hex":
        return _in_order_seen(np.array(texts))
    readings = [_integers(table, name)]
    if all(re.fullmatch("[01]{1,16}", text) for text in texts):
        readings.append(np.array([int(text, 2) for text in texts]))
    count = len(set(readings[0]))
    for numbers in readings:
        if numbers.max() == count - 1:
            return numbers
    if "state" in name and readings[0].min() == 1 and readings[0].max() == count:
        return readings[0] - 1
    raise InputError(
        f"{table.path}: {table.heading(name)} must run from 0 to {count - 1}, with none missing. "
        "If these numbers are sent to the board, name the column 'DAC word'"
    )


def _words(table: Table, names: list[str]) -> np.ndarray | None:
    named = columns_named(names, [_WORD])
    name = _only(table, [n for n in named if table.unit(n) not in ("v", "mv")])
    return None if name is None else _integers(table, name)


def _bias_v(table: Table, names: list[str]) -> np.ndarray | None:
    """Each row's voltage, if exactly one column holds any."""
    named = columns_named(names, [_BIAS])
    found = [
        name
        for name in names
        if all(math.isfinite(number_in(text)) for text in set(table.text(name)))
        and (table.unit(name) in ("v", "mv") or (name in named and not table.unit(name)))
    ]
    if len(found) != 1:
        return None
    return table.numbers(found[0]) / (1000 if table.unit(found[0]) == "mv" else 1)


def _integers(table: Table, name: str) -> np.ndarray:
    """A column of whole numbers of up to 16 bits, in decimal, hex or binary."""
    stated = {"hex": 16, "bin": 2}.get(
        split_unit(table.heading(name))[1] or table.units.get(name, "")
    )
    values = np.empty(len(table), int)
    for row, cell in enumerate(table.text(name)):
        text = cell.lower().removeprefix("'")
        base = stated or {"0x": 16, "0b": 2}.get(text[:2])
        try:
            value = int(text, base) if base else float(re.sub(",0{1,2}$", "", text))
        except ValueError:
            value = -1
        if not (0 <= value < 2**MAX_DAC_BITS and value == int(value)):
            raise InputError(
                f"{table.place(row)}: {table.heading(name)} is {cell[:40]!r}, not a whole number "
                f"from 0 to {2**MAX_DAC_BITS - 1}"
            )
        values[row] = value
    return values


def _in_order_seen(keys: np.ndarray) -> np.ndarray:
    """Each key's number, counting the different keys from 0 as they first appear."""
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return first.argsort().argsort()[which]


def _counted(band: np.ndarray) -> np.ndarray:
    """How many earlier rows have each row's frequency."""
    order = band.argsort(kind="stable")
    return (np.arange(len(band)) - np.searchsorted(band[order], band[order]))[order.argsort()]


def _rows(
    table: Table, band: np.ndarray, state: np.ndarray, frequencies_hz: np.ndarray | None
) -> np.ndarray:
    """The row of each frequency and state, `[frequencies, states]`."""
    states = int(state.max()) + 1
    if not 2 <= states <= 2**MAX_DAC_BITS:
        raise InputError(
            f"{table.path}: a cell table has 2 to {2**MAX_DAC_BITS:,} states, not {states:,}"
        )
    places = band * states + state
    rows = places.argsort(kind="stable")
    if len(twice := np.flatnonzero(np.diff(places[rows]) == 0)):
        earlier, later = rows[twice[0] : twice[0] + 2]
        raise InputError(
            f"{table.place(later)}: this state was given on line {table.lines[earlier]} already"
        )
    if frequencies_hz is not None and (counts := np.bincount(band)).min() < states:
        raise InputError(
            f"{table.path}: {frequencies_hz[counts.argmin()] / 1e9:.9g} GHz has {counts.min()} of "
            f"the {states} states; every frequency needs a row for each"
        )
    return rows.reshape(-1, states)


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
    return _only(table, _matches(table.columns, stems)) or ""


def _only(table: Table, found: list[str]) -> str | None:
    if len(found) > 1:
        raise InputError(f"{table.path}: keep only one of the columns {', '.join(found)}")
    return found[0] if found else None
