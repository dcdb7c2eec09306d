"""Making sure that a signal ends a run through its clean-up, and cannot cut that clean-up short."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_TERMINATING = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
]


@contextmanager
def _handling(
    numbers: list[int], handler: Callable[[int, FrameType | None], Any]
) -> Iterator[None]:
    # Python delivers signals to the main thread alone.
    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if in_main}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def exiting_on_termination() -> Iterator[None]:
    """Turn the signals that would kill the process outright into `SystemExit`."""

    def leave(number: int, _: FrameType | None) -> None:
        raise SystemExit(128 + number)

    with _handling([n for n in _TERMINATING if signal.getsignal(n) == signal.SIG_DFL], leave):
        yield


@contextmanager
def deferring_signals() -> Iterator[None]:
    """Hold Ctrl-C and termination back until the block is over."""
    pending: list[int] = []
    try:
        with _handling([signal.SIGINT, *_TERMINATING], lambda number, _: pending.append(number)):
            yield
    finally:
        if pending:
            signal.raise_signal(pending[0])
