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
_continuing: list[Callable[[], None]] = []
_guards: list[object] = []  # the blocks now under `exiting_on_termination`


class Terminated(SystemExit):
    """A signal ends the process. `name` is the signal's, such as "SIGTERM"."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.name = signal.Signals(number).name


def _in_main_thread() -> bool:
    """Python lets no other thread handle signals."""
    return threading.current_thread() is threading.main_thread()


def _leave(number: int, _: FrameType | None) -> None:
    raise Terminated(number)


def _swap(old: Any, new: Any) -> None:
    for number in _TERMINATING:
        if _in_main_thread() and signal.getsignal(number) == old:
            signal.signal(number, new)


@contextmanager
def exiting_on_termination() -> Iterator[None]:
    """Turn the signals that would kill the process outright into `Terminated`.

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


@contextmanager
def on_continuing(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` whenever the process is continued after a stop."""
    _continuing.append(callback)
    if hasattr(signal, "SIGCONT") and _in_main_thread():
        signal.signal(signal.SIGCONT, lambda *_: [one() for one in _continuing])
    try:
        yield
    finally:
        _continuing.remove(callback)
