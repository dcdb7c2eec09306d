"""Surface patterns as text: hex, binary, a list, one digit a cell, or a column for each cell.

Cells go row by row, first layer first. In hex and binary the first cell is in the top bit.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np

from hil.common.cells import MAX_BITS
from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.limits import MAX_CODES, require_within
from hil.common.settings import naming
from hil.common.tables import Table

_PREFIX = re.compile(r"[!#]?0x|#")
_SPACING = re.compile(r"""^=|[\s_'"]""")  # also the quotes that keep a spreadsheet's cell text
_SCIENTIFIC = re.compile(r"[0-9]+([.,][0-9]*(e[+-]?[0-9]+)?|e[+-][0-9]+)")
_BINARY = re.compile("0b[01]+")
_LIST = re.compile(r"[\[({].*|[^,;]*([,;][^,;]*){2,}", re.DOTALL)
_CELL_COLUMN = re.compile(r"(|[a-z_]*?[a-z])_?(\d{1,6})(?:_?[a-z]*_?(?<!\d)(\d{1,6}))?")
_MIN_CELL_COLUMNS = 4
_KEEP_TEXT = "go back to the original log, and import this column as text or write 0x before it"
_DIGITS = bytes.maketrans(b"0123456789abcdef", bytes(range(16)))


def bits_for(levels: int) -> int:
    """The bits that pick one of `levels` codes."""
    return max(levels - 1, 1).bit_length()


def format_pattern(codes: np.ndarray, levels: int) -> str:
    """One pattern as `0x` and hex digits, the last of them filled up with zero bits."""
    bits = np.unpackbits(codes.astype(np.uint8).reshape(-1, 1), axis=1)[:, -bits_for(levels) :]
    return "0x" + np.packbits(bits).tobytes().hex().upper()[: math.ceil(bits.size / 4)]


def parse_pattern(text: str, spec: SurfaceSpec) -> np.ndarray:
    """The codes, uint8 `[layers, rows, cols]`, that `text` spells in any of the forms.

    With tied cells, it may hold one code for each control.

    Raises:
        InputError: The text is no pattern of this surface.
    """
    cell = np.array([[text.strip()]], object)
    table = _Typed(Path("pattern"), [], ["pattern"], cell, np.ones(1, int))
    return patterns_for(table, ["pattern"], spec)[0]


def patterns_for(table: Table, columns: Sequence[str], spec: SurfaceSpec) -> np.ndarray:
    """As `read_patterns`, but checked against a surface: uint8 `[n, layers, rows, cols]`."""
    cells, bits = math.prod(spec.shape), bits_for(spec.levels)
    codes = read_any_size(table, columns, [cells, spec.control_count], bits)[0]
    codes = codes.reshape(-1, *spec.shape) if codes.shape[1] == cells else spec.to_cells(codes)
    for row, pattern in enumerate(codes):
        with naming(table.place(row)):
            spec.checked(pattern)
    return codes


def read_any_size(
    table: Table, columns: Sequence[str], sizes: Sequence[int], bits: int | None
) -> tuple[np.ndarray, int | None]:
    """As `read_patterns`, for the first of `sizes` that fits. With none, any size does."""
    errors = []
    for size in dict.fromkeys(sizes) or [None]:
        try:
            return read_patterns(table, columns, size, bits)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def cell_columns(names: Sequence[str]) -> list[str]:
    """The columns that each hold one cell, such as `c0`, `c1` or `r1c1`, `r1c2`, in cell order."""
    families: dict[str, dict[tuple[int, ...], str]] = {}
    for name in names:
        if found := _CELL_COLUMN.fullmatch(name):
            numbers = tuple(int(digits) for digits in found.groups()[1:] if digits)
            families.setdefault(found[1], {})[numbers] = name
    family = max(families.values(), key=len, default={})
    if len(family) < _MIN_CELL_COLUMNS or len({len(numbers) for numbers in family}) > 1:
        return []
    places = np.array(sorted(family))
    whole = places.min() in (0, 1) and len(places) == np.prod(np.ptp(places, axis=0) + 1)
    return [family[numbers] for numbers in sorted(family)] if whole else []


def looks_like_patterns(texts: Sequence[str]) -> bool:
    """Whether most of a column with no heading can be nothing but patterns."""
    form = r"([!#]?0x[\da-f]+|0b[01]+|[\[({][][(){}\d,;.]+|(?=.*[a-f])[\da-f]{4,}|\d{16,})"
    sure = [bool(re.fullmatch(form, _SPACING.sub("", text.lower()))) for text in texts[:200]]
    return sum(sure) > len(sure) / 2


def read_patterns(
    table: Table, columns: Sequence[str], cells: int | None, bits: int | None
) -> tuple[np.ndarray, int | None]:
    """The codes in one column of patterns, or in a column for each cell.

    Args:
        table: The rows.
        columns: The one column, or each cell's.
        cells: The cells in a pattern, if known.
        bits: The bits a cell, if known.

    Returns:
        The codes, uint8 `[n, cells]`, and the bits a cell where the text settles them.

    Raises:
        InputError: A pattern is damaged, or has another size.
    """
    if len(columns) > 1:
        values = np.stack([table.numbers(column) for column in columns], axis=1)
        return _as_codes(table, values, cells), bits
    (column,) = columns
    written = table.text(column)
    if "" in written:
        raise InputError(f"{table.place(written.index(''))}: this row has no pattern")
    if _are_lists(written, cells):
        return _as_codes(table, _lists(table, written), cells), bits
    texts, marked = _bare(table, written)
    if cells and set(texts) == {"0"}:
        return np.zeros((len(texts), cells), np.uint8), bits
    if not marked and _are_binary(texts, cells, bits):
        return _from_binary(table, [text.removeprefix("0b") for text in texts], cells, bits)
    return _from_digits(table, texts, marked, cells, bits)


class _Typed(Table):
    """One pattern that stands in no file."""

    def place(self, row: int) -> str:
        return "the text given"


def _are_lists(texts: list[str], cells: int | None) -> bool:
    if _LIST.fullmatch(texts[0].strip("'\"")) or (cells == 2 and "," in texts[0]):
        return True
    # Spaces may also group hex digits or bits, and then all groups are of one length.
    rows = [text.split() for text in texts[:200]]
    numbers = all(len(row) > 1 and all(map(str.isdecimal, row)) for row in rows)
    return numbers and (len(rows[0]) == cells or len({len(n) for row in rows for n in row}) > 1)


def _lists(table: Table, texts: list[str]) -> np.ndarray:
    rows: list[np.ndarray] = []
    for row, text in enumerate(texts):
        items = re.sub(r"""[][(){},;'"]""", " ", text.lower())
        try:
            rows.append(np.array(items.replace("true", "1").replace("false", "0").split(), float))
        except ValueError:
            _refuse(table, row, text, "is no list of whole numbers")
        if row == 0:
            require_within(table.path, "codes", (len(texts), len(rows[0])), MAX_CODES)
        if len(rows[-1]) != len(rows[0]) or not len(rows[0]):
            _refuse(table, row, text, f"has {len(rows[-1])} codes, and the first {len(rows[0])}")
    return np.array(rows)


def _as_codes(table: Table, values: np.ndarray, cells: int | None) -> np.ndarray:
    if cells not in (None, values.shape[1]):
        raise InputError(
            f"{table.place(0)}: the pattern has {values.shape[1]} codes, but the surface has "
            f"{cells} cells"
        )
    if (wrong := (values != values.round()) | (values < 0) | (values >= 2**MAX_BITS)).any():
        row, cell = np.argwhere(wrong)[0]
        raise InputError(
            f"{table.place(row)}: {values[row, cell]:g} is no code; codes are whole numbers "
            f"from 0 to at most {2**MAX_BITS - 1}"
        )
    return values.astype(np.uint8)


def _are_binary(texts: list[str], cells: int | None, bits: int | None) -> bool:
    width = len(texts[0])
    if all(map(_BINARY.fullmatch, texts)):  # a few hex patterns may start with 0b by chance
        as_hex = cells is not None and width == math.ceil(cells * (bits or 1) / 4)
        return not as_hex or len(set(texts)) > 2
    several_bits = cells and width > cells and width % cells == 0 and bits in (None, width // cells)
    return bool(several_bits) and not any(text.strip("01") for text in texts)


def _from_binary(
    table: Table, texts: list[str], cells: int | None, bits: int | None
) -> tuple[np.ndarray, int]:
    if not any(text.startswith("0") and text != "0" for text in texts):  # as Python's bin() writes
        width = max(map(len, texts))
        if cells and len(set(map(len, texts))) > 1:
            width = max(width, cells * (bits or math.ceil(width / cells)))
        texts = [text.zfill(width) for text in texts]
    stream = _digits(table, texts, marked=False)
    width = stream.shape[1]
    bits = bits or (max(width // cells, 1) if cells else 1)
    if width != (cells or width // bits) * bits or bits > MAX_BITS:
        raise InputError(
            f"{table.place(0)}: the pattern has {width} bits, which is not "
            f"{min(bits, MAX_BITS)} for each of {cells or 'its'} cells"
        )
    return _packed(stream, bits), bits


def _from_digits(
    table: Table, texts: list[str], marked: bool, cells: int | None, bits: int | None
) -> tuple[np.ndarray, int | None]:
    digits = _digits(table, texts, marked)
    width = digits.shape[1]
    if cells is None:
        # Hex that never reaches 8 would leave every fourth cell off in every pattern.
        packed = marked or (digits.max() >= 8 and bits != 4)
        if not packed:
            return digits, bits
        bits = bits or 1
        cells = 4 * width // bits
    elif width == cells and not marked:
        return digits, bits
    choices = [bits] if bits else range(1, MAX_BITS + 1)
    fitting = [choice for choice in choices if math.ceil(cells * choice / 4) == width]
    if len(fitting) > 1:
        raise InputError(f"{table.path}: the patterns fit {fitting} bits a cell; give --bits")
    if not fitting:
        raise InputError(
            f"{table.place(0)}: the pattern has {width} digits, but {cells} cells take "
            f"{math.ceil(cells * (bits or 1) / 4)} hex digits at {bits or 1} bit a cell, or "
            f"{cells} digits without 0x; check the surface's size and bits"
        )
    require_within(table.path, "codes", (len(digits), cells), MAX_CODES)
    return _unpacked(table, digits, cells, fitting[0]), fitting[0]


def _bare(table: Table, written: list[str]) -> tuple[list[str], bool]:
    """Each pattern's lower-case digits, and whether any of them is marked as hex."""
    texts, marked = [], False
    for row, cell in enumerate(written):
        text = _SPACING.sub("", cell.lower())
        if prefix := _PREFIX.match(text):
            text, marked = text[prefix.end() :], True
        if _SCIENTIFIC.fullmatch(text):
            _refuse(table, row, cell, f"has been turned into a number; {_KEEP_TEXT}")
        if not re.fullmatch("[0-9a-f]+", text):
            _refuse(table, row, cell, "is neither hex, binary, a list nor one digit a cell")
        texts.append(text)
    return texts, marked


def _digits(table: Table, texts: list[str], marked: bool) -> np.ndarray:
    """The digits `[n, width]`. Leading zeros are put back only where they surely were."""
    lengths = Counter(len(text) for text in texts if text != "0")
    # Python's hex() and C's %#x drop leading zeros, and then no pattern starts with one.
    unpadded = marked and not any(text.startswith("0") and text != "0" for text in texts)
    width = max(lengths, key=lambda n: (lengths[n], n), default=1)
    if unpadded and sum(count for n, count in lengths.items() if n != width) > 1:
        width = max(lengths)
    else:
        for row, text in enumerate(texts):
            lost_zeros = unpadded and len(text) == width - 1
            if len(text) != width and text != "0" and not lost_zeros:
                problem = f"has {len(text)} digits, and the others {width}"
                if len(text) < width:
                    problem += f": it is cut short, or has lost leading zeros; {_KEEP_TEXT}"
                _refuse(table, row, text, problem)
    if table.open_ended and unpadded and len(texts[-1]) < width and texts[-1] != "0":
        _refuse(table, -1, texts[-1], "is short and the file ends within its line")
    require_within(table.path, "codes", (len(texts), width), MAX_CODES)
    joined = "".join(text.zfill(width) for text in texts).encode().translate(_DIGITS)
    return np.frombuffer(joined, np.uint8).reshape(len(texts), width)


def _unpacked(table: Table, digits: np.ndarray, cells: int, bits: int) -> np.ndarray:
    stream = np.unpackbits(digits[..., None] << 4, axis=2, count=4).reshape(len(digits), -1)
    used = cells * bits
    if not stream[:, used:].any():
        stream = stream[:, :used]
    elif not stream[:, :-used].any():  # written as one number, so the spare bits lead
        stream = stream[:, -used:]
    else:
        row = int(stream[:, used:].any(axis=1).argmax())
        raise InputError(f"{table.place(row)}: the pattern has more than {used} bits")
    return _packed(stream, bits)


def _packed(stream: np.ndarray, bits: int) -> np.ndarray:
    return np.packbits(stream.reshape(len(stream), -1, bits), axis=2)[..., 0] >> (8 - bits)


def _refuse(table: Table, row: int, text: str, problem: str) -> NoReturn:
    shown = text if len(text) <= 24 else f"{text[:12]}...{text[-8:]}"
    raise InputError(f"{table.place(row)}: the pattern {shown!r} {problem}")
