"""Cells that share one control line, and so always hold the same code."""

from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from hil.common.errors import InputError

_Ties = Literal["columns", "rows"] | tuple[int, int] | tuple[tuple[int, ...], ...] | None


def _recognised(tied: Any) -> Any:
    """One plain message, in place of one for each form that `tied` may take."""

    def whole_numbers(row: Any) -> bool:
        return isinstance(row, list | tuple) and all(type(n) is int and 0 <= n < 2**31 for n in row)

    if isinstance(tied, np.ndarray):
        tied = tied.tolist()
    if isinstance(tied, str) and (word := tied.lower().removesuffix("s")) in ("column", "row"):
        return f"{word}s"
    is_block = whole_numbers(tied) and len(tied) == 2 and min(tied) > 0
    is_map = isinstance(tied, list | tuple) and tied and all(map(whole_numbers, tied))
    if tied is None or is_block or is_map:
        return tied
    raise InputError(
        'give "columns", "rows", a block\'s size as [rows, columns], or one list for each row '
        "that holds each cell's group number"
    )


Ties = Annotated[_Ties, BeforeValidator(_recognised)]


@lru_cache(maxsize=64)
def control_numbers(tied: Ties, shape: tuple[int, int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's control `[layers, rows, cols]`, and each control's first cell as a flat index.

    Blocks are counted row by row, and a map's groups in the order of their numbers. Every layer
    is tied in the same way, and has controls of its own.
    """
    layers, rows, cols = shape
    named = {None: (1, 1), "columns": (rows, 1), "rows": (1, cols)}
    given = np.array(tied if isinstance(tied, tuple) else named[tied], object)
    if isinstance(given[0], int):
        high, wide = given
        if rows % high or cols % wide:
            raise InputError(f"tied: blocks of {high} x {wide} do not fill {rows} x {cols} cells")
        groups = np.arange(rows)[:, None] // high * cols + np.arange(cols) // wide
    elif given.shape == (rows, cols):
        groups = given.astype(int)
    else:
        raise InputError(f"tied: a map of groups needs {rows} rows of {cols} numbers each")
    numbers, first, control = np.unique(groups.ravel(), return_index=True, return_inverse=True)
    layer = np.arange(layers)[:, None]
    controls = (layer * len(numbers) + control).reshape(shape)
    first_cells = (layer * rows * cols + first).ravel()
    controls.flags.writeable = first_cells.flags.writeable = False  # every caller shares them
    return controls, first_cells


def described(tied: Ties) -> str:
    """How the cells are tied, to follow the word "tied" in a message."""
    if isinstance(tied, str):
        return f"by {tied}"
    return f"in blocks of {tied[0]} x {tied[1]}" if tied and np.ndim(tied) == 1 else "in groups"
