"""Codebooks: numbered patterns in a table or in JSON, with their names and beam directions."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.headings import column_name, columns_named
from hil.common.patterns import (
    cell_columns,
    format_pattern,
    looks_like_patterns,
    patterns_for,
    read_any_size,
)
from hil.common.stored import write_new
from hil.common.tables import WORKBOOKS, Table, number_in, read_table, read_text, write_table

# The headings of each column without its unit, best first. Logs use them too.
PATTERN = (
    "((ris|hex)_?)?patterns?(hex)?",
    "(ris_?)?(hex|codes?|codeword|config(uration)?|mask|bits|states?)",
)
NUMBER = "(pattern|beam|code|codeword|codebook|config)_?(id|index|idx|number|num|no|nr)"
AZIMUTH = "az|azim|azimuth"
ELEVATION = "el|elev|elevation"
_ID = (f"id|{NUMBER}", "index|idx|number|no|nr|n|#|beam|pattern")
_NAME = ("(beam_|pattern_)?name", "desc|description|label|beam|pattern")


@dataclass(frozen=True)
class Codebook:
    """`n` patterns of one surface.

    Attributes:
        codes: uint8 `[n, layers, rows, cols]`.
        ids: Each pattern's ID as text, or None if the file gives none.
        names: Each pattern's name or description, or None.
        azimuth_deg: `[n]`, each beam's direction, or None. It is NaN for a pattern that has none.
        elevation_deg: The same.
    """

    codes: np.ndarray
    ids: tuple[str, ...] | None = None
    names: tuple[str, ...] | None = None
    azimuth_deg: np.ndarray | None = None
    elevation_deg: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def entry(self, index: int) -> dict[str, Any]:
        """A pattern's `id`, and its `name` and angles if it has them. IDs default to 0, 1, ..."""
        key = self.ids[index] if self.ids else str(index)
        found: dict[str, Any] = {"id": int(key) if re.fullmatch(r"0|[1-9]\d{0,14}", key) else key}
        if self.names:
            found["name"] = self.names[index]
        for axis in ("azimuth_deg", "elevation_deg"):
            if (angles := getattr(self, axis)) is not None and math.isfinite(angles[index]):
                found[axis] = float(angles[index])
        return found

    def find(self, key: str | int) -> int | None:
        """The index of the pattern with this ID, or else of the only one with this name."""
        return self._indices.get(_comparable(str(key)))

    @cached_property
    def _indices(self) -> dict[float | str, int]:
        names = [_comparable(name) for name in self.names or ()]
        uses = Counter(names)
        ids = map(_comparable, self.ids or map(str, range(len(self))))
        by_name = {
            name: index for index, name in enumerate(names) if name != "" and uses[name] == 1
        }
        return by_name | {key: index for index, key in enumerate(ids)}


def read_codebook(path: str | Path, spec: SurfaceSpec) -> Codebook:
    """Read the patterns of a surface from a table, a workbook or JSON.

    A table has a pattern on each row, or it is one pattern drawn as rows and columns of codes.

    Raises:
        InputError: The file is no codebook, an ID occurs twice, or a pattern does not fit `spec`.
    """
    table = _table(Path(path).expanduser())
    if not table.headings and len(table) > 1 and table.rows.size == math.prod(spec.shape):
        is_drawn = all(re.fullmatch(r"\d{1,3}(\.0*(e\+0+)?)?", cell) for cell in table.rows.flat)
        if is_drawn and len(table.columns) == spec.cols:
            drawn = np.array([[f"[{' '.join(table.rows.flat)}]"]], object)
            table = Table(table.path, ["pattern"], ["pattern"], drawn, table.lines[:1])
    table, columns = _with_patterns(table)
    return _described(table, columns, patterns_for(table, columns, spec))


def read_unshaped_codebook(
    path: Path, sizes: Sequence[int], bits: int | None
) -> tuple[Codebook, int | None]:
    """As `read_codebook` for an unknown surface: codes `[n, size]`, and the bits if settled."""
    table, columns = _with_patterns(_table(path))
    codes, bits = read_any_size(table, columns, sizes, bits)
    return _described(table, columns, codes), bits


def write_codebook(path: str | Path, codebook: Codebook, spec: SurfaceSpec) -> None:
    """Write a new file that `read_codebook` reads back: JSON if it is so named, or else CSV.

    Raises:
        InputError: The file exists or is named as a workbook, or the codes do not fit `spec`.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() in WORKBOOKS:
        raise InputError(f"{path}: a codebook is written as .csv or .json")
    rows = [
        codebook.entry(index) | {"pattern": format_pattern(codes, spec.levels)}
        for index, codes in enumerate(spec.checked(codebook.codes, batch=True))
    ]
    if path.suffix.lower() == ".json":
        write_new(path, json.dumps({"patterns": rows}, indent=1).encode())
    else:
        write_table(path, rows)


def degrees(table: Table, column: str) -> np.ndarray:
    """A column of angles `[rows]` in degrees, which it is taken to be in if it states no unit."""
    if (unit := table.unit(column)) not in ("", "deg", "rad"):
        raise InputError(f"{table.path}: {column} is in {unit}, which is no unit of an angle")
    return np.rad2deg(table.numbers(column)) if unit == "rad" else table.numbers(column)


def _label(text: str) -> str:
    """Without the apostrophe or the `.0` that spreadsheets and scripts add."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return text[1:] if text.startswith("'") else re.sub(r"^(\d+)\.0$", r"\1", text)


def _comparable(label: str) -> float | str:
    number = number_in(label)
    return number if math.isfinite(number) else _label(label).casefold()


def _table(path: Path) -> Table:
    if path.suffix.lower() == ".json":
        return _json_table(path)
    return read_table(
        path,
        lambda names: bool(columns_named(names, PATTERN) or _named_cells(names)),
        "a column named pattern",
        headerless=True,
    )


def _named_cells(names: Sequence[str]) -> list[str]:
    """Bare numbers may as well be a first row of codes, unless other headings stand by them."""
    return [] if all(map(str.isdecimal, names)) else cell_columns(names)


def _json_table(path: Path) -> Table:
    """A list of patterns or of records, or a mapping from ID to either; perhaps under one key."""
    try:
        held = json.loads(read_text(path), object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, RecursionError, KeyError) as error:
        raise InputError(f"{path}: not a readable JSON file ({error.args[0]})") from error
    if isinstance(held, dict):
        keys = [key for key in held if re.fullmatch("patterns|codebook|beams", column_name(key))]
        keys = keys or [key for key, value in held.items() if _is_records(value)]
        if len(keys) == 1:
            held = held[keys[0]]
        elif columns_named(list(held), PATTERN):
            held = [held]
    if isinstance(held, dict):
        records = [{"id": key} | _record(value) for key, value in held.items()]
    else:
        records = [_record(value) for value in held] if isinstance(held, list) else []
    if not records:
        raise InputError(f"{path}: it holds no list of patterns")
    names = list(dict.fromkeys(key for record in records for key in record))
    rows = [[_as_field(record.get(name)) for name in names] for record in records]
    numbers = 1 + np.arange(len(rows))
    return Table(path, names, names, np.array(rows, object), numbers, place_name="entry")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise KeyError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _record(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {column_name(key): item for key, item in value.items()}
    return {"pattern": value}


def _as_field(value: Any) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


def _with_patterns(table: Table) -> tuple[Table, list[str]]:
    """The table with every column named, and the columns that hold its patterns."""
    if table.headings:
        named = columns_named(table.columns, PATTERN)
        sure = [name for name in named if looks_like_patterns(table.text(name))]
        if columns := sure[:1] or cell_columns(table.columns) or named[:1]:
            return table, columns
        raise InputError(f"{table.path}: none of {', '.join(table.columns)} is named pattern")
    sure = [name for name in table.columns if looks_like_patterns(table.text(name))]
    if not sure:
        return table, table.columns
    names = []
    for name in table.columns:
        texts = table.text(name)
        is_text = not any(math.isfinite(number_in(text)) for text in texts)
        counts = all(map(str.isdecimal, texts)) and set(np.diff([*map(int, texts)])) <= {1}
        names.append("pattern" if name in sure else "id" if counts else "name" if is_text else "")
    if "" in names or len(set(names)) < len(names):
        raise InputError(
            f"{table.path}: its columns are unclear; add a header such as id,azimuth_deg,pattern"
        )
    return replace(table, headings=names, columns=names), ["pattern"]


def _described(table: Table, patterns: list[str], codes: np.ndarray) -> Codebook:
    others = [name for name in table.columns if name not in patterns]

    def first(*quantities: str) -> str | None:
        found = [name for name in columns_named(others, quantities) if any(table.text(name))]
        if found:
            others.remove(found[0])
        return found[0] if found else None

    def labels(column: str | None) -> tuple[str, ...] | None:
        return tuple(map(_label, table.text(column))) if column else None

    def angles(column: str | None) -> np.ndarray | None:
        if column is None:
            return None
        values, given = np.full(len(table), np.nan), np.array(table.text(column)) != ""
        values[given] = degrees(table.take(given), column)
        return values

    ids, seen = labels(first(*_ID)), dict[float | str, int]()
    for row, key in enumerate(ids or ()):
        if not key or seen.setdefault(_comparable(key), row) != row:
            problem = f"the ID {key!r} is used twice" if key else "the ID is empty"
            raise InputError(f"{table.place(row)}: {problem}")
    return Codebook(
        codes,
        ids,
        labels(first(*_NAME)),
        angles(first(f"(beam_)?({AZIMUTH})(_angle)?", "(beam_|steering_)?angle")),
        angles(first(f"(beam_)?({ELEVATION})(_angle)?")),
    )
