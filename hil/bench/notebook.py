"""In a notebook a bench may stay open from cell to cell, where no `with` block can mute it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def muting_after_failed_cells(mute: Callable[[], None]) -> Iterator[None]:
    """Call `mute` whenever a cell is interrupted or raises. Outside IPython this does nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        yield
        return

    def after_cell(result: Any) -> None:
        if result is None or not result.success:
            mute()

    shell.events.register("post_run_cell", after_cell)
    try:
        yield
    finally:
        shell.events.unregister("post_run_cell", after_cell)
