"""Surface patterns as text: hex with the first cell in the top bit, or one digit a cell."""

import math
import re
from collections import Counter
from typing import NoReturn

import numpy as np

from hil.common.cells import MAX_BITS
from hil.common.delimited import Table
from hil.common.errors import InputError
from hil.common.limits import MAX_CODES, require_within

_PREFIX = re.compile(r"[!#]?0x|#")
_SPACING = re.compile(r"""^=|[\s_'"]""")  # also the quotes that keep a spreadsheet's cell text
_SCIENTIFIC = re.compile(r"[0-9]+([.,][0-9]*(e[+-]?[0-9]+)?|e[+-][0-9]+)")
_KEEP_TEXT = "go back to the original log, and import this column as text or write 0x before it"
_DIGITS = bytes.maketrans(b"0123456789abcdef", bytes(range(16)))


def bits_for(levels: int) -> int:
    """The bits that pick one of `levels` codes."""
    return max(levels - 1, 1).bit_length()


def format_pattern(codes: np.ndarray, levels: int) -> str:
    """One pattern as `0x` and hex digits, the last of them filled up with zero bits."""
    bits = np.unpackbits(codes.astype(np.uint8).reshape(-1, 1), axis=1)[:, -bits_for(levels) :]
    return "0x" + np.packbits(bits).tobytes().hex().upper()[: math.ceil(bits.size / 4)]


def read_patterns(
    table: Table, column: str, cells: int | None, bits: int | None
) -> tuple[np.ndarray, int | None]:
    """A column's codes, uint8 `[n, cells]`, and the bits a cell where the text settles them."""
    texts, marked = _bare(table, column)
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
            f"{cells} digits without 0x; check --surface and --bits"
        )
    require_within(table.path, "codes", (len(digits), cells), MAX_CODES)
    return _unpacked(table, digits, cells, fitting[0]), fitting[0]


def _bare(table: Table, column: str) -> tuple[list[str], bool]:
    """Each pattern's lower-case digits, and whether any of them is marked as hex."""
    texts, marked = [], False
    for row, cell in enumerate(table.text(column)):
        text = _SPACING.sub("", cell.lower())
        if prefix := _PREFIX.match(text):
            text, marked = text[prefix.end() :], True
        if not cell:
            raise InputError(f"{table.place(row)}: this row has no pattern")
        if _SCIENTIFIC.fullmatch(text):
            _refuse(table, row, cell, f"has been turned into a number; {_KEEP_TEXT}")
        if not re.fullmatch("[0-9a-f]+", text):
            _refuse(table, row, cell, "is neither hex nor one digit a cell")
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
    return np.packbits(stream.reshape(len(digits), cells, bits), axis=2)[..., 0] >> (8 - bits)


def _refuse(table: Table, row: int, text: str, problem: str) -> NoReturn:
    shown = text if len(text) <= 24 else f"{text[:12]}...{text[-8:]}"
    raise InputError(f"{table.place(row)}: the pattern {shown!r} {problem}")
