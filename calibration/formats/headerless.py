"""Naming the columns of a log with no header, where their content leaves no doubt."""

from dataclasses import replace

import numpy as np

from hil.calibration.formats.recording import Account
from hil.common.codebooks import Codebook
from hil.common.errors import InputError
from hil.common.patterns import looks_like_patterns
from hil.common.tables import Table, number_in

_MIN_CELLS = 4


def named(table: Table, codebook: Codebook | None, account: Account) -> Table:
    """`table` with its columns of patterns, power and frequency named.

    Raises:
        InputError: Some column of numbers could mean several things.
    """
    whole = table.take(slice(-1)) if len(table) > 1 else table  # the last row may be cut short
    kinds = [_kind(whole.text(column), codebook) for column in table.columns]
    codes = [index for index, kind in enumerate(kinds) if kind in ("codes", "same code")]
    if "pattern" not in kinds and len(codes) >= _MIN_CELLS and np.ptp(codes) < len(codes):
        for cell, index in enumerate(codes):
            kinds[index] = f"cell_{cell}"
    elif "pattern" not in kinds and codebook is not None and kinds.count("counter") == 1:
        kinds[kinds.index("counter")] = "pattern"
    unclear = [index for index, kind in enumerate(kinds) if kind in ("numbers", "codes")]
    has_patterns = kinds.count("pattern") == 1 or "cell_0" in kinds
    names = ["-" if kind in ("counter", "other", "same code") else kind for kind in kinds]
    if unclear or not has_patterns or kinds.count("power") != 1 or kinds.count("frequency_hz") > 1:
        raise InputError(
            f"{table.path}: it has no header, and its first row ({_shown(table)}) can be read in "
            f"several ways. Name its {len(kinds)} columns in order, with - for one to ignore, as "
            f"in --columns {','.join(_example(names, codebook is not None))}"
            + ("" if has_patterns or codebook else ". Numbered patterns also need --codebook")
        )
    names = [own if name == "-" else name for name, own in zip(names, table.columns, strict=True)]
    account.assumed["columns"] = ",".join(name for name in names if not name.startswith("cell_"))
    return replace(table, headings=names, columns=names)


def _kind(texts: list[str], codebook: Codebook | None) -> str:
    if looks_like_patterns(texts) and not _is_clock(texts):
        return "pattern"
    distinct = list(dict.fromkeys(texts))
    values = np.array([number_in(text) for text in distinct])
    if codebook is not None and len(distinct) > len(codebook) / 2:
        in_book = (codebook.find(text) is not None for text in distinct)
        if len(distinct) <= len(codebook) and all(in_book):
            return "pattern"
    if np.isnan(values).mean() > 0.5:
        return "other"
    values = values[np.isfinite(values)]
    whole = bool((values == values.round()).all())
    if len(values) and (values >= 1e8).all() and (values < 1e12).all() and not (values % 1e3).any():
        return "frequency_hz"
    if whole and len(values) and values.min() >= 0 and values.max() < 16 < len(texts):
        return "codes" if len(values) > 1 else "same code"
    if len(values) < 2:
        return "other"
    rising = (np.diff(values) > 0).all()
    counts = len(distinct) == len(texts) and whole and (np.diff(values) == 1).all()
    if (counts and values[0] in (0, 1)) or (rising and values[0] > 1e9):
        return "counter"
    # An angle moves in even steps, and a reading does not.
    stepped = len(values) > 2 and np.ptp(np.diff(np.sort(values))) < 1e-6 and rising
    return "power" if (values < 0).mean() > 0.9 and not stepped else "numbers"


def _is_clock(texts: list[str]) -> bool:
    """Whether these are nanoseconds since 1970, and not one digit a cell."""
    return all(len(text) == 19 and text.isdecimal() for text in texts) and texts == sorted(texts)


def _example(names: list[str], numbered: bool) -> list[str]:
    """A likely naming, for the user to check."""
    last_power = max((index for index, name in enumerate(names) if name == "power"), default=0)
    names = [
        "numbers" if name == "power" and index < last_power else name
        for index, name in enumerate(names)
    ]
    unclear = [index for index, name in enumerate(names) if name in ("numbers", "codes")]
    if "power" not in names and unclear:
        names[unclear.pop()] = "power"
    if "pattern" not in names and unclear and (numbered or "cell_0" not in names):
        names[unclear.pop()] = "pattern"
    for index, name in zip(unclear, ["azimuth_deg", "elevation_deg"], strict=False):
        names[index] = name
    plain = {"power": "power_dbm", "numbers": "-", "codes": "-"}
    return [plain.get(name, name) for name in names[:12]] + ["..."] * (len(names) > 12)


def _shown(table: Table) -> str:
    return ", ".join(text[:16] for text in table.rows[0, :8])
