"""The readings in a table: which columns hold them, and in what unit."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from hil.calibration.formats.options import FileOptions
from hil.calibration.formats.recording import Account, amplitudes
from hil.calibration.measurements import Phase
from hil.common.codebooks import degrees
from hil.common.errors import InputError
from hil.common.headings import column_name, columns_named, split_unit
from hil.common.tables import Table

_OF = r"((rx|recv|received|measured|mean|avg|average|s\d\d)_?)*"
_POWER = rf"{_OF}(power|pwr|rssi|rsrp|rss|level|signal(_level|_power|_strength)?)(_rx)?|p_?rx?"
_MAGNITUDE = rf"{_OF}((log|lin)_?)?(mag|magnitude|amp|amplitude|abs)|s\d\d"
_FORMS = {
    "re": (f"{_OF}(re|real)(_part)?",),
    "im": (f"{_OF}(im|imag|imaginary)(_part)?",),
    "power": (_POWER, _MAGNITUDE, "dbm|db|p"),
    "phase": (rf"{_OF}(phase|arg)|s\d\d(_ang|_angle)?",),
    "complex": ("response|h|csi|iq|complex",),
    "file": ("file(_?name)?",),
}
# What is taken for a reading if no heading has one of those forms.
_LOOSE_FORMS = {"re": "i", "im": "q"}
_NO_READING = re.compile("tx|transmit|source|gen|noise|floor|ref|best|target|thresh|std|limit")
_KINDS = (("re", "im"), ("power",), ("complex",), ("file",))
# What to add for dBm. Voltages are across 50 ohms.
_TO_DBM = {"dbm": 0.0, "db": 0.0, "dbfs": 0.0, "dbw": 30.0, "dbmv": -46.99, "dbuv": -106.99}
_TO_MILLIWATTS = {"w": 1e3, "mw": 1.0, "uw": 1e-3, "nw": 1e-6, "pw": 1e-9, "lin": 1.0}
_SHOWN = {"dbm": "dBm", "dbw": "dBW", "dbmv": "dBmV", "dbuv": "dBuV", "w": "W"}
_SHOWN |= {"db": "dB, with 0 dB taken as 1 mW", "dbfs": "dBFS, with 0 dBFS taken as 1 mW"}
_SHOWN |= {"lin": "linear units, taken as mW"} | {f"{p}w": f"{p}W" for p in "munp"}


@dataclass(frozen=True)
class Readings:
    """`values` `[rows]`: complex, or for the `phase` "power" the square root of milliwatts."""

    values: np.ndarray
    phase: Phase
    account: Account = field(default_factory=Account)


def reading_columns(
    names: Sequence[str], options: FileOptions, *, index: bool = False
) -> dict[str, list[str]]:
    """The candidates for each part of the best kind of reading that these columns hold.

    Naming a column of one kind rules out the other kinds. An `index` names files if it can.
    """
    named = {part: name for part in _FORMS if (name := getattr(options, f"{part}_column", None))}
    kinds = [kind for kind in _KINDS if set(kind) & set(named)]
    if "phase" in named or options.power_unit:
        kinds = list(dict.fromkeys([*kinds, ("power",)]))
    if len(kinds) > 1:
        raise InputError("name the columns of one kind of reading: complex, a power or a file")

    def candidates(part: str, loose: bool = False) -> list[str]:
        if part in named:
            return columns_called(names, named[part])
        if part == "power" and "power_dbm" in names:
            return ["power_dbm"]
        if loose and part in _LOOSE_FORMS:
            return columns_named(names, [_LOOSE_FORMS[part]])
        if loose and part == "power":
            return [n for n in names if split_unit(n)[1] == "dbm" and not _NO_READING.search(n)]
        angular = [name for name in names if split_unit(name)[1] in ("deg", "rad")]
        plain = [name for name in names if name not in angular]
        pool = angular + columns_named(plain, [f"{_OF}phase"]) if part == "phase" else plain
        return next(filter(None, (columns_named(pool, [form]) for form in _FORMS[part])), [])

    kinds = kinds or ([_KINDS[-1], *_KINDS] if index else [*_KINDS])
    for loose, kind in product((False, True), kinds):
        found = {part: candidates(part, loose) for part in kind}
        if kind == ("power",) and ("phase" in named or candidates("phase")):
            found["phase"] = candidates("phase")
        if all(found.values()) and len({columns[0] for columns in found.values()}) == len(found):
            return found
    return {}


def columns_called(names: Sequence[str], typed: str) -> list[str]:
    """The columns that a user means by `typed`, which may leave out the unit."""
    name = column_name(typed)
    return [name] if name in names else columns_named(names, [re.escape(name)])


def read_readings(table: Table, columns: dict[str, list[str]], options: FileOptions) -> Readings:
    """The readings in the `columns` that `reading_columns` found."""
    for part, names in columns.items():
        if len(names) > 1:
            raise InputError(
                f"{table.path}: each of {', '.join(map(table.heading, names))} could be the "
                f"reading; choose with --{part}-column"
            )
    column, account = {part: names[0] for part, names in columns.items()}, Account()
    if "re" in column:
        account.columns[table.heading(column["re"])] = "the real part"
        account.columns[table.heading(column["im"])] = "the imaginary part"
        values = table.numbers(column["re"]) + 1j * table.numbers(column["im"])
        return Readings(values, "known", account)
    if "complex" in column:
        account.columns[table.heading(column["complex"])] = "the complex response"
        return Readings(_complex(table, column["complex"]), "known", account)
    values = _magnitudes(table, column["power"], options, account)
    if "phase" in column and not options.phase_column and _is_text(table, column["phase"]):
        del column["phase"]  # a phase of the experiment
    if "phase" not in column:
        return Readings(values, "power", account)
    if options.phase == "power":
        account.columns[table.heading(column["phase"])] = "ignored, as asked"
        return Readings(values, "power", account)
    phase_deg = _phase_deg(table, column["phase"], account)
    return Readings(values * np.exp(1j * np.deg2rad(phase_deg)), "known", account)


def _is_text(table: Table, column: str) -> bool:
    return table.rows.dtype == object and not re.search(r"\d", "".join(table.text(column)))


def _complex(table: Table, column: str) -> np.ndarray:
    values = np.empty(len(table), complex)
    for row, text in enumerate(table.text(column)):
        try:
            values[row] = complex(text.replace(" ", "").replace("i", "j").lstrip("'"))
        except ValueError:
            problem = f"{column} is {text[:40]!r}, not a complex number such as 1-2j"
            raise InputError(f"{table.place(row)}: {problem}") from None
    if not values.imag.any():
        raise InputError(f"{table.path}: {column} is not complex; for a power, see --power-column")
    return values


def _magnitudes(table: Table, column: str, options: FileOptions, account: Account) -> np.ndarray:
    """Square-root milliwatts `[rows]`."""
    heading, values = table.heading(column), table.numbers(column)
    is_magnitude = bool(columns_named([column], [_MAGNITUDE]))
    in_name = column if column in _TO_DBM else "db" if re.search("log_?mag", column) else ""
    unit = options.power_unit or table.unit(column) or in_name
    assumed = ""
    if not unit:
        if (values < 0).mean() > 0.5:
            unit = "db" if is_magnitude else "dbm"
        elif is_magnitude and values.min() >= 0:
            unit = "lin"
        else:
            raise InputError(
                f"{table.path}: {heading} states no unit, and values from {values.min():g} to "
                f"{values.max():g} may be linear or in dB; give --power-unit, such as dBm or mW"
            )
        account.assumed["power_unit"] = {"dbm": "dBm", "db": "dB", "lin": "linear"}[unit]
        assumed = " (assumed: the file states no unit)"
    if unit not in _SHOWN and not (is_magnitude and unit in ("v", "mv")):
        raise InputError(f"{table.path}: {heading} is in {unit}, which is no unit of a power")
    if unit not in _TO_DBM and values.min() < 0:
        row = int(values.argmin())
        raise InputError(f"{table.place(row)}: {heading} is linear, so it cannot be {values[row]}")
    if is_magnitude and unit in ("lin", "v", "mv"):
        account.columns[heading] = f"a linear magnitude, whose square is the power{assumed}"
        return values * (1e-3 if unit == "mv" else 1)
    account.columns[heading] = f"power in {_SHOWN[unit]}{assumed}"
    if unit in _TO_DBM:
        return amplitudes(values + _TO_DBM[unit], table.place)
    return np.sqrt(values * _TO_MILLIWATTS[unit])


def _phase_deg(table: Table, column: str, account: Account) -> np.ndarray:
    heading, values, unit = table.heading(column), degrees(table, column), table.unit(column)
    account.columns[heading] = f"phase in {'radians' if unit == 'rad' else 'degrees'}"
    if not unit:
        if np.abs(values).max() <= 2 * math.pi:
            raise InputError(
                f"{table.path}: {heading} may be in degrees or radians; name it phase_deg or "
                "phase_rad, or leave it out with --phase power"
            )
        account.assumed["phase_unit"] = "degrees"
        account.columns[heading] += " (assumed: the file states no unit)"
    return values
