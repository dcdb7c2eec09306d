"""Progress on stderr: a bar on a terminal, and one log line for each step everywhere."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import Progress

log = logging.getLogger("metahil")
console = Console(stderr=True)
_quiet = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the steps inside a larger one."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """A step of `total` parts. Call the yielded function after each."""
    if _quiet.get() or not console.is_terminal:
        log.log(logging.DEBUG if _quiet.get() else logging.INFO, "%s", title)
        yield lambda: None
        return
    with Progress(console=console, redirect_stdout=False) as bar:
        task = bar.add_task(title.replace("[", r"\["), total=total)
        yield lambda: bar.advance(task)
        bar.update(task, completed=total)
