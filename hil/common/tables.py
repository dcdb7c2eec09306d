"""Tables as labs save them: delimited text or a workbook, with titles, comments and units."""

import csv
import io
import math
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hil.common.errors import InputError
from hil.common.headings import column_name, split_unit, unit_in
from hil.common.limits import require_within
from hil.common.progress import log
from hil.common.stored import write_new

MAX_BYTES = 256 * 2**20  # of a text file, or of a workbook once unpacked
MAX_FIELDS = 2**26
MAX_COLUMNS = 2**16
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLES = (".csv", ".tsv", ".txt", ".log", ".dat", *WORKBOOKS)

_ENCODINGS = "ascii utf_8 utf_16 utf_32 cp1252 cp1250 cp1251 gb18030 cp949"
_SEPARATORS = "\t;|,"
_HEADER_WITHIN_LINES = 100
# "#0xF0" and "!0xF0" are patterns, and "#N/A" is a spreadsheet's error.
_COMMENT = re.compile(
    r"\s*(#[ #]|#(?=[^\t;|,]*$).*[g-wyz]|#$|!(?!0[xX])|% |//|```|BEGIN \w+\s*$|END\s*$)"
)
_QUOTED_OR_LIST = re.compile(r'(?<![^\n\t;|, ])(?:"(?:[^"]|"")*"|(\[[][\d ,;.]*\]))')
_DATUM = re.compile(
    r"\W{0,4}(\d[\d.,]*+(e[+-]?\d+)?|(0x)?[\da-f]{4,}|0x[\da-f]+|\[\D*\d.*\])\W{0,4}", re.I
)
_WITH_UNIT = re.compile(r"(.{0,40}[\d.])\s*([^\d\s.,]+)")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+((?![{mark}])[.,]\d*)?")
    for mark in ",. '"
}
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+.?")  # with what may be its last character's second byte
_SUMMARY = ("total", "totals", "sum", "mean", "average")
_NOT_TEXT = re.compile(r"[=+@'-]|[\d.,][\d\s.,:/%e+-]*$|(true|false)$", re.IGNORECASE)

IsHeader = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Table:
    """The rows of a table, as text.

    Attributes:
        path: The file.
        headings: As they were written. They are empty if nothing names the columns.
        columns: The headings as `column_name` gives them; else `column_1`, `column_2` and so on.
        rows: Strings `[rows, columns]`, without surrounding spaces.
        lines: Each row's line in the file, counted from 1.
        open_ended: No line break follows the last row, so it may be cut short.
        units: By column, from a row under the header.
        place_name: What `lines` count.
        guessed: The file is not Unicode, so its encoding is a guess and its letters may be wrong.
    """

    path: Path
    headings: list[str]
    columns: list[str]
    rows: np.ndarray
    lines: np.ndarray
    open_ended: bool = False
    units: dict[str, str] = field(default_factory=dict)
    place_name: str = "line"
    guessed: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def place(self, row: int) -> str:
        """Where a row stands, for messages."""
        return f"{self.path}, {self.place_name} {self.lines[row]}"

    def heading(self, column: str) -> str:
        """A column's name as the user knows it."""
        return (self.headings and self.headings[self.columns.index(column)]) or column

    def take(self, rows: np.ndarray | slice) -> "Table":
        """Some of the rows."""
        lines = self.lines[rows]
        open_ended = self.open_ended and self.lines[-1] in lines[-1:]
        return replace(self, rows=self.rows[rows], lines=lines, open_ended=open_ended)

    def text(self, column: str) -> list[str]:
        """One column, untouched but for surrounding spaces."""
        if self.columns.count(column) > 1:
            raise InputError(f"{self.path}: more than one column is named {column!r}")
        return list(self.rows[:, self.columns.index(column)])

    def labels(self, column: str) -> list[str]:
        """One column of names, without their differences in letter case and spacing."""
        texts = self.text(column)
        labels = [" ".join(unicodedata.normalize("NFKC", t).casefold().split()) for t in texts]
        # Under a wrong guess, two Japanese or Chinese names can look like one name in two cases.
        spellings: dict[str, str] = {}
        for row, (text, label) in enumerate(zip(texts, labels, strict=True)):
            if self.guessed and not text.isascii():
                first = spellings.setdefault(label, text)
                if _NOT_ASCII.findall(first) != _NOT_ASCII.findall(text):
                    raise InputError(
                        f"{self.place(row)}: {text!r} and {first!r} may be one name or two, since "
                        "the file's encoding had to be guessed; save it as UTF-8 or as a workbook"
                    )
        return labels

    def unit(self, column: str) -> str:
        """The unit in a column's heading, under it or after its numbers, as `unit_in` spells it."""
        after_numbers = {_without_unit(cell)[1] for cell in set(self.text(column))}
        named = {split_unit(self.heading(column))[1], self.units.get(column, "")}
        found = sorted((named | after_numbers) - {""})
        if len(found) > 1:
            raise InputError(f"{self.path}: {column} is given in both {found[0]} and {found[1]}")
        return found[0] if found else ""

    def numbers(self, column: str) -> np.ndarray:
        """One column as finite floats `[rows]`, in its own `unit`. A comma is a decimal mark."""
        cells = self.text(column)
        try:
            values = np.array(cells, float)
        except ValueError:
            self.unit(column)
            cells = _without_thousands([_without_unit(cell)[0] for cell in cells])
            self._require_one_decimal_mark(column, cells)
            values = np.array([number_in(cell) for cell in cells])
        if not (finite := np.isfinite(values)).all():
            row = int(finite.argmin())
            raise InputError(
                f"{self.place(row)}: {column} is {cells[row][:40]!r}, not a finite number"
            )
        if self.open_ended and column == self.columns[-1]:
            decimals = [len(cell.replace(",", ".").partition(".")[2]) for cell in cells]
            if _last_falls_short(decimals):
                raise _cut_short(self)
        return values

    @property
    def is_cut(self) -> bool:
        """Whether the file ends within a row, before fields that all the other rows fill."""
        filled = self.rows != ""
        widths = filled.shape[1] - filled[:, ::-1].argmax(axis=1)
        return self.open_ended and _last_falls_short(widths.tolist())

    def _require_one_decimal_mark(self, column: str, cells: list[str]) -> None:
        with_comma = [row for row, cell in enumerate(cells) if "," in cell]
        if with_comma and (any("." in cell for cell in cells) or _may_be_thousands(cells)):
            raise InputError(
                f"{self.place(with_comma[0])}: the comma in {cells[with_comma[0]]!r} may mark "
                f"decimals or thousands; save {column} with one decimal mark and no thousands "
                "separator"
            )


def number_in(text: str) -> float:
    """The number that `text` spells, with either decimal mark and perhaps a unit, or else NaN."""
    (digits,) = _without_thousands([_without_unit(text)[0]])
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        return math.nan


def read_text(path: Path) -> str:
    """A text file of at most `MAX_BYTES`, in any common encoding, with plain line ends."""
    return _decoded(path)[0]


def _decoded(path: Path) -> tuple[str, bool]:
    """The text, and whether its encoding is a guess."""
    from charset_normalizer import from_bytes

    _require_readable(path)
    # Columns of hex and numbers look like noise, so no text is turned down for its looks.
    found = from_bytes(path.read_bytes(), threshold=10, cp_isolation=_ENCODINGS.split()).best()
    if found is None:
        raise InputError(f"{path}: not a text file")
    text = re.sub("\r+\n|\r", "\n", str(found)).replace("\0", "").removeprefix("\ufeff")
    return text, not found.encoding.startswith(("ascii", "utf"))


def read_table(
    path: Path,
    is_header: IsHeader,
    expected: str,
    *,
    columns: Sequence[str] | None = None,
    headerless: bool = False,
    may_be_cut: bool = False,
) -> Table:
    """Read the table in a text file or a workbook.

    Args:
        path: The file. Of a workbook's visible sheets, only one may hold such a table.
        is_header: Tells the header from a title, given a row's cells as `column_name` gives them.
        expected: Describes that header, for the error when there is none.
        columns: Headings for a file that has none. They replace any that it has.
        headerless: Accept a file with no header. Its table has no `headings`.
        may_be_cut: Keep a last row that `is_cut`, for the caller to deal with.

    Raises:
        InputError: The file holds no such table, is damaged, or passes a size limit.
    """
    is_workbook = path.suffix.lower() in WORKBOOKS
    texts, guessed = {}, False
    if is_workbook:
        texts = _sheets(path)
    else:
        texts[""], guessed = _decoded(path)
    sheets = {name: text.split("\n") for name, text in texts.items()}
    separators = "\t" if is_workbook else _SEPARATORS
    starts = {}
    if columns is None:
        starts = {
            name: start
            for name, lines in sheets.items()
            if (start := _header_line(lines, is_header, separators))
        }
    has_header = bool(starts)
    if not has_header and (headerless or columns):
        starts = {
            name: start
            for name, lines in sheets.items()
            if (start := _first_data_line(lines, separators, under_header=bool(columns)))
        }
    if not starts:
        first = next((line for lines in sheets.values() for line in lines if line.strip()), None)
        held = "it is empty" if first is None else f"it starts with {first[:80]!r}"
        raise InputError(f"{path}: found no header row with {expected}; {held}")
    if len(starts) > 1:
        raise InputError(f"{path}: the sheets {', '.join(starts)} each hold a table; keep one")
    (sheet,) = starts
    table = _table(path, sheets[sheet], *starts[sheet], has_header, columns)
    if table.is_cut and not may_be_cut:
        raise _cut_short(table)
    return replace(table, guessed=guessed)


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


def _require_readable(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")


def _sheets(path: Path) -> dict[str, str]:
    """Each visible sheet as tab-separated text."""
    import python_calamine as calamine

    _require_readable(path)
    texts = {}
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            require_within(path, "unpacked bytes", [unpacked], MAX_BYTES)
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            for about in workbook.sheets_metadata:
                if about.visible != calamine.SheetVisibleEnum.Visible:
                    continue
                sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=False)
                require_within(path, "fields", [n + 1 for n in sheet.end or ()], MAX_FIELDS)
                text = io.StringIO()
                csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
                    map(_as_shown, row) for row in sheet.to_python(skip_empty_area=False)
                )
                texts[about.name] = text.getvalue()
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cut short, damaged or not a workbook ({error})") from error
    return texts


def _as_shown(value: object) -> str:
    """A spreadsheet keeps 15 digits, so a longer pattern shows that it has become a number."""
    return f"{value:.15g}" if isinstance(value, float) else " ".join(str(value).split())


def _fields(line: str, separator: str) -> list[str]:
    """The fields of one line, up to the last that is filled."""
    line = _quote_lists(line.strip(" "))
    try:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a field longer than any heading
        fields = line.split(separator)
    while fields and not fields[-1].strip():
        fields.pop()
    return [text.strip() for text in fields]


def _quote_lists(text: str) -> str:
    """Make one field of a list that a script printed without quotes."""
    if "[" not in text:
        return text
    return _QUOTED_OR_LIST.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)


def _header_line(lines: list[str], is_header: IsHeader, separators: str) -> tuple[int, str] | None:
    """The header's index and separator."""
    head = list(enumerate(lines[:_HEADER_WITHIN_LINES]))
    # NumPy's savetxt writes its header as a comment, but a real header goes before any comment.
    head.sort(key=lambda item: bool(_COMMENT.match(item[1])))
    delimited = [
        (index, separator)
        for index, line in head
        for separator in sorted(separators, key=line.count, reverse=True)
        if separator in line
    ]
    # Spaces come last, since any title has them.
    plain = [
        (index, separator)
        for index, line in head
        if not set(line) & set(separators)
        for separator in (" \t" if " " in line.strip("# ") and separators != "\t" else "\t")
    ]
    for index, separator in delimited + plain:
        names = [column_name(text) for text in _fields(_uncommented(lines[index]), separator)]
        if not (names and is_header(names)):
            continue
        below = (line for line in lines[index:] if line.strip() and not _COMMENT.match(line))
        if len(_fields(next(below, ""), separator)) == len(names):  # its own, unless a comment
            return index, separator
    return None


def _uncommented(header: str) -> str:
    return re.sub(r"^[#%!] +(?=\w)", "", header)


def _first_data_line(
    lines: list[str], separators: str, under_header: bool
) -> tuple[int, str] | None:
    """The index and separator of the first row of values, unless unknown headings stand above."""
    head = {
        index: line
        for index, line in enumerate(lines[: 2 * _HEADER_WITHIN_LINES])
        if line.strip(_SEPARATORS + " ") and not _COMMENT.match(line)
    }
    for separator in separators if separators == "\t" else f"{separators} ":
        rows = {index: _fields(line, separator) for index, line in head.items()}
        data = [index for index in rows if any(map(_DATUM.fullmatch, rows[index]))]
        width = Counter(len(rows[index]) for index in data).most_common(1)[0][0] if data else 0
        if width > 1:
            break
    if not data:
        return None
    start = next(index for index in data if len(rows[index]) >= width)
    above = [fields for index, fields in rows.items() if index < start]
    if start > data[0] and len(rows[data[0]]) > 1 and _DATUM.fullmatch(rows[data[0]][0]):
        start = data[0]  # a short first row is a fault to report, and no title
    has_headings = width > 1 and above and len(above[-1]) == width and start - 1 in rows
    return None if has_headings and not under_header else (start, separator)


def _table(
    path: Path,
    lines: list[str],
    start: int,
    separator: str,
    has_header: bool,
    given: Sequence[str] | None,
) -> Table:
    body = ["" if _COMMENT.match(line) else line.strip(" ") for line in lines[start:]]
    open_ended = bool(body[-1].strip())
    if has_header:
        body[0] = _uncommented(lines[start]).strip(" ")
    rows, numbers = _grid(path, body, separator, start + 1)
    filled = rows != ""
    used = filled[0] if has_header else filled.any(axis=0)
    width = len(used) - int(used[::-1].argmax())
    headings = list(rows[0, :width]) if has_header else list(given or ())
    if given and len(given) != width:
        raise InputError(f"{path}: --columns names {len(given)} columns, but there are {width}")
    columns = [*map(column_name, headings)] or [f"column_{n + 1}" for n in range(width)]
    if (spilling := filled[:, width:].any(axis=1)).any():
        row = int(spilling.argmax())
        raise InputError(
            f"{path}, line {numbers[row]}: {np.flatnonzero(filled[row])[-1] + 1} fields under "
            f"{width} column names; with decimal commas, separate the fields by semicolons"
        )
    table = Table(path, headings, columns, rows[:, :width], numbers, open_ended)
    kept = filled.any(axis=1)
    if has_header:  # it may come again, where two logs were joined
        kept &= (table.rows != table.rows[0]).any(axis=1)
        if kept.any() and _is_units_row(units := table.rows[kept.argmax()]):
            table.units.update(zip(columns, map(unit_in, units), strict=True))
            kept &= (table.rows != units).any(axis=1)
    if not kept.any():
        raise InputError(f"{path}: no rows below the header")
    return _without_summary(table.take(kept))


def _grid(
    path: Path, lines: list[str], separator: str, first_line: int
) -> tuple[np.ndarray, np.ndarray]:
    """Every field `[rows, widest row]`, and the line on which each row starts."""
    import pandas as pd

    text = _quote_lists("\n".join(lines))
    bare = _QUOTED_OR_LIST.sub("x", text) if '"' in text else text
    width = 1 + max(line.count(separator) for line in bare.split("\n"))
    require_within(path, "columns", [width], MAX_COLUMNS)
    require_within(path, "fields", [len(lines), width], MAX_FIELDS)
    try:
        frame = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if opened := re.search(r"inside string starting at row (\d+)", str(error)):
            line = first_line + int(opened[1])
            raise InputError(f"{path}, line {line}: a quote opens here, and never closes") from None
        raise InputError(f"{path}: not a readable table ({str(error).strip()})") from error
    rows = frame.to_numpy()
    numbers = first_line + np.arange(len(rows))
    if bare.count("\n") < text.count("\n"):  # some quoted fields hold line breaks
        inner = [[part for cell in row for part in cell.split("\n")[1:]] for row in rows]
        numbers[1:] += np.cumsum([len(parts) for parts in inner], dtype=int)[:-1]
        for line, parts in zip(numbers.tolist(), inner, strict=True):
            if separator != " " and any(p.count(separator) >= max(width - 1, 1) for p in parts):
                raise InputError(f"{path}, line {line}: a quote opens here, and swallows rows")
    return np.frompyfunc(str.strip, 1, 1)(rows), numbers


def _is_units_row(cells: Sequence[str]) -> bool:
    if any(map(_DATUM.fullmatch, cells)):
        return False
    blank_or_bracketed = all(re.fullmatch(r"-*|[(\[].*[)\]]", cell) for cell in cells)
    return blank_or_bracketed or any(map(unit_in, cells))


def _without_summary(table: Table) -> Table:
    """Without a last row of totals, as a spreadsheet adds."""
    first = column_name(table.rows[-1, 0])
    if len(table) < 3 or first not in _SUMMARY or table.rows[-1, 0] in table.rows[:-1, 0]:
        return table
    log.info("%s: left out the row %r", table.place(-1), table.rows[-1, 0])
    return table.take(slice(-1))


def _without_unit(cell: str) -> tuple[str, str]:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell.replace("º", "°")).replace("\N{MINUS SIGN}", "-")
    if (found := _WITH_UNIT.fullmatch(cell)) and (unit := unit_in(found[2])):
        return found[1], unit
    return cell, ""


def _without_thousands(cells: list[str]) -> list[str]:
    """Without a thousands separator that some cell shows beyond doubt, as 1,024.5 does."""
    for mark, number in _GROUPED.items():
        grouped = [cell for cell in cells if mark in cell]
        if grouped and all(map(number.fullmatch, grouped)):
            sure = (cell.count(mark) > 1 or {",", "."} <= set(cell) for cell in grouped)
            if mark in " '" or any(sure):
                return [cell.replace(mark, "") for cell in cells]
    return cells


def _may_be_thousands(cells: list[str]) -> bool:
    """Whether these read as whole numbers, like 512 and 1,024, more than as decimals."""
    whole = sum("," not in cell for cell in cells)
    grouped = all(re.fullmatch(r"[+-]?(0|[1-9]\d{0,2}(,\d{3})*)", cell) for cell in cells)
    return grouped and whole > max(4, len(cells) / 10)


def _last_falls_short(sizes: Sequence[int]) -> bool:
    """Whether the last is below a size that ten or more others all share."""
    return len(sizes) > 10 and len(set(sizes[:-1])) == 1 and sizes[-1] < sizes[0]


def _cut_short(table: Table) -> InputError:
    return InputError(
        f"{table.place(-1)}: the file seems cut short within this line; "
        "delete the line, or end it with a line break if it is whole"
    )
