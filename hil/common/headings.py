"""The headings of a table's columns, and the units that labs write in them."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

_SPELLINGS = {
    "deg": "° º degs degree degrees",
    "rad": "radian radians",
    "%": "pct percent",
    "lin": "linear a_u au",
    "w": "watt watts",
    "uw": "μw",
    "dbuv": "dbμv",
    "s": "sec seconds",
    "bin": "binary",
}
_PLAIN = "db dbm dbw dbfs dbi dbmv mw nw pw hz khz mhz ghz thz m cm mm v mv ms hex"
_UNITS = {unit: unit for unit in [*_SPELLINGS, *_PLAIN.split()]} | {
    spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split()
}
_JOINED = re.compile(r"(.{3,}?)(dbm|dbw|db|deg|rad|[kmg]?hz)")  # as in powerdBm, phaseDeg
_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z\d])|(?<=[A-Z])(?=[A-Z][a-z]{2}|\d)")

HERTZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9, "thz": 1e12}


@lru_cache(maxsize=4096)
def column_name(text: str) -> str:
    """A heading without its letter case and punctuation: `Power (dBm)` gives `power_dbm`."""
    lower = unicodedata.normalize("NFKC", text).lower()
    return re.sub(r"[\W_]+", "_", lower).strip("_") or text.strip()


@lru_cache(maxsize=4096)
def in_words(heading: str) -> str:
    """As `column_name`, with joined words taken apart: `rxAngle2` gives `rx_angle_2`."""
    return column_name(_BETWEEN_WORDS.sub("_", heading))


def unit_in(text: str) -> str:
    """The unit that `text` spells, in one lower-case spelling, or "": `[°]` gives `deg`."""
    return _UNITS.get(text.strip("()[] ")) or _UNITS.get(column_name(text), "")


@lru_cache(maxsize=4096)
def split_unit(heading: str) -> tuple[str, str]:
    """A heading's quantity and unit: `Freq (GHz)` gives `("freq", "ghz")`. The unit may be ""."""
    name = column_name(heading)
    quantity, _, last = name.rpartition("_")
    if quantity and last in _UNITS:
        return quantity.removesuffix("_in"), _UNITS[last]
    if sign := re.search("[%°]", heading):
        return name, _UNITS[sign[0]]
    if name not in _UNITS and (joined := _JOINED.fullmatch(name)):
        return joined[1], joined[2]
    return name, ""


def columns_named(names: Sequence[str], quantities: Sequence[str]) -> list[str]:
    """The columns that match one of the regular expressions, unit aside, in the latter's order."""
    stems = {name: split_unit(name)[0] for name in names}
    found = (name for form in quantities for name in names if re.fullmatch(form, stems[name]))
    return list(dict.fromkeys(found))
