"""Delimited text as labs save it: any common separator, a title, blank rows, decimal commas."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hil.common.errors import InputError
from hil.common.stored import write_new

MAX_BYTES = 256 * 2**20
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 100
_UNIT = re.compile(r"|-+|dbm?|deg(rees?)?|°|rad(ians?)?|hz|v|s|m|hex|lin(ear)?|a_u")
_NOT_TEXT = re.compile(r"[=+@'-]|[\d.,][\d\s.,:/%e+-]*$|(true|false)$", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """The rows below a header, as text. Columns are named as by `column_name`."""

    path: Path
    columns: list[str]
    rows: list[list[str]]
    lines: list[int]
    open_ended: bool = False  # no line break follows the last row, so it may be cut short
    units: dict[str, str] = field(default_factory=dict)  # by column, from a row under the header

    def place(self, row: int) -> str:
        """Where a row stands, for messages."""
        return f"{self.path}, line {self.lines[row]}"

    def text(self, column: str) -> list[str]:
        """One column, untouched but for surrounding spaces."""
        if self.columns.count(column) > 1:
            raise InputError(f"{self.path}: more than one column is named {column!r}")
        index = self.columns.index(column)
        return [row[index] for row in self.rows]

    def numbers(self, column: str) -> np.ndarray:
        """One column as finite floats `[rows]`. A comma is a decimal mark."""
        unit = re.compile(rf"\s*{column.rpartition('_')[2]}$", re.IGNORECASE)
        has_unit = "_" in column and not column[-1].isdigit()  # the 1 of `feature_1` is none
        cells = [unit.sub("", cell) if has_unit else cell for cell in self.text(column)]
        points = any("." in cell for cell in cells)
        grouped = _may_be_thousands(cells)
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            if (points or grouped) and "," in cell:
                raise InputError(
                    f"{self.place(row)}: the comma in {cell!r} may mark decimals or thousands; "
                    f"save {column} with one decimal mark and no thousands separator"
                )
            try:
                values[row] = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            except ValueError:
                values[row] = math.nan
            if not math.isfinite(values[row]):
                raise InputError(f"{self.place(row)}: {column} is {cell!r}, not a finite number")
        if self.open_ended and column == self.columns[-1]:
            decimals = [len(cell.replace(",", ".").partition(".")[2]) for cell in cells]
            self.require_whole(decimals)
        return values

    def require_whole(self, sizes: Sequence[int]) -> None:
        """Refuse an unended last row that falls short of a size that many rows above all share."""
        usual = set(sizes[:-1])
        if self.open_ended and len(sizes) > 10 and len(usual) == 1 and sizes[-1] < sizes[0]:
            raise InputError(
                f"{self.place(-1)}: the file seems cut short within this line; "
                "delete the line, or end it with a line break if it is whole"
            )


def _may_be_thousands(cells: list[str]) -> bool:
    """Whether these read as whole numbers, like 512 and 1,024, more than as decimals."""
    whole = sum("," not in cell for cell in cells)
    grouped = all(re.fullmatch(r"[+-]?(0|[1-9]\d{0,2}(,\d{3})*)", cell) for cell in cells)
    return grouped and whole > max(4, len(cells) / 10)


def column_name(text: str) -> str:
    """A heading without its letter case and punctuation: `Power (dBm)` gives `power_dbm`."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_") or text.strip()


def write_table(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Write a new CSV file with a column for each key. None leaves a cell empty.

    Text that a spreadsheet would take for a formula, a number or a date gets a leading apostrophe.
    """
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, columns))
    writer.writerows([_as_text(row.get(key)) for key in columns] for row in rows)
    write_new(path, text.getvalue().encode("utf-8-sig"))  # Excel needs the mark to read UTF-8


def _as_text(value: object) -> object:
    if value is None or isinstance(value, int | float | np.number):
        return value
    return f"'{value}" if _NOT_TEXT.match(str(value).lstrip()) else str(value)


def read_table(path: Path, is_header: Callable[[Sequence[str]], bool], expected: str) -> Table:
    """Read the table under the first row whose column names satisfy `is_header`.

    `expected` describes that header, for the error when there is none.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = text.split("\n")
    try:
        for index, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
            for separator in _SEPARATORS:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                columns = [column_name(cell) for cell in cells]
                if is_header(columns):
                    return _body(path, columns, separator, lines, index + 1)
        # Spaces come last, since any title has them. NumPy's savetxt marks its header with "#".
        for index, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
            columns = [column_name(cell) for cell in line.removeprefix("#").split()]
            if not set(line) & set(_SEPARATORS) and columns and is_header(columns):
                return _body(path, columns, " ", lines, index + 1)
    except csv.Error as error:
        raise InputError(f"{path}: not a readable table ({error})") from error
    raise InputError(f"{path}: found no header row with {expected} (the file must be UTF-8 text)")


def _body(path: Path, columns: list[str], separator: str, lines: list[str], start: int) -> Table:
    while not columns[-1]:
        columns.pop()
    reader = csv.reader(
        io.StringIO("\n".join(lines[start:])), delimiter=separator, skipinitialspace=True
    )
    table = Table(path, columns, [], [], open_ended=bool(lines[-1].strip()))
    widths, line = [], start
    for raw in reader:
        first_line, line = line + 1, start + reader.line_num
        cells = [cell.strip() for cell in raw]
        row = (cells + [""] * len(columns))[: len(columns)]
        if not any(cells) or cells[0].startswith("# ") or _is_header(row, columns):
            continue
        if not table.rows and all(_UNIT.fullmatch(column_name(cell)) for cell in cells):
            table.units.update(zip(columns, map(column_name, row), strict=True))
            continue
        table.rows.append(row)
        table.lines.append(first_line)
        widths.append(len(cells))
        inner_lines = (part for cell in raw for part in cell.split("\n")[1:])
        if any(part.count(separator) >= max(len(columns) - 1, 1) for part in inner_lines):
            raise InputError(f"{table.place(-1)}: a quote opens here, and swallows the next rows")
        if any(cells[len(columns) :]):
            raise InputError(
                f"{table.place(-1)}: {len(cells)} fields under {len(columns)} column names; "
                "with decimal commas, separate the fields by semicolons"
            )
    if not table.rows:
        raise InputError(f"{path}: no rows below the header")
    table.require_whole(widths)
    return table


def _is_header(row: list[str], columns: list[str]) -> bool:
    """Whether a row repeats the header, as where two logs were joined."""
    return all(column_name(cell) == name for cell, name in zip(row, columns, strict=True))
