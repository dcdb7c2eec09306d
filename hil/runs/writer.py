"""One writer at a time for a run's or a study's folder.

The lock is the operating system's, so it ends with its process however that dies.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hil.common.errors import InputError

LOCK_FILE = "writer.lock"
_WAIT_S = 0.5  # longer than `is_being_written` holds the lock


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Be the one writer of `folder` for a block."""
    lock = FileLock(folder / LOCK_FILE, timeout=_WAIT_S)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{folder} is in use by a run that is still going; wait for it, or stop it first"
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release instead
            (folder / LOCK_FILE).unlink()
        lock.release()


def is_being_written(folder: Path) -> bool:
    """Whether a live process is writing to `folder`."""
    if not (folder / LOCK_FILE).exists():
        return False
    try:
        with FileLock(folder / LOCK_FILE, timeout=0):
            return False
    except (Timeout, PermissionError):  # the second is another account's run
        return True
