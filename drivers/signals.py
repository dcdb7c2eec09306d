"""Making sure that a signal ends a run through its clean-up, and cannot cut that clean-up short."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_TERMINATING = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
]
_guards: list[object] = []  # the blocks now under `exiting_on_termination`


def _in_main_thread() -> bool:
    """Python lets no other thread handle signals."""
    return threading.current_thread() is threading.main_thread()


def _leave(number: int, _: FrameType | None) -> None:
    raise SystemExit(128 + number)


def _swap(old: Any, new: Any) -> None:
    for number in _TERMINATING:
        if _in_main_thread() and signal.getsignal(number) == old:
            signal.signal(number, new)


@contextmanager
def exiting_on_termination() -> Iterator[None]:
    """Turn the signals that would kill the process outright into `SystemExit`.

    Such blocks may end in any order and in any thread. The last to end restores the default.
    """
    _guards.append(guard := object())
    try:
        _swap(signal.SIG_DFL, _leave)
        yield
    finally:
        _guards.remove(guard)
        if not _guards:
            _swap(_leave, signal.SIG_DFL)


@contextmanager
def deferring_signals() -> Iterator[None]:
    """Hold Ctrl-C and termination back until the block is over."""
    pending: list[int] = []
    before = {}
    try:
        for number in [signal.SIGINT, *_TERMINATING] if _in_main_thread() else []:
            # None is the handler of a host program, such as MATLAB, which cannot be put back.
            if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                before[number] = handler
                signal.signal(number, lambda number, _: pending.append(number))
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if pending:
            signal.raise_signal(pending[0])
