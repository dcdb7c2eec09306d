"""One owner at a time for each real device on this computer.

The locks are the operating system's, so they end with their process however it dies.
"""

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hil.common.errors import DeviceError
from hil.drivers import registry
from hil.drivers.remote.holder import this_process
from hil.drivers.surfaces.stack import BoardTables

_NOTE_BYTES = 1024
_ADDRESS_KEYS = ("host", "port", "resource", "uri", "tx_address", "rx_address")

# Not the temporary folder that the environment names: every user must find the same one.
if sys.platform == "win32":
    import msvcrt

    FOLDER = Path(os.environ["PROGRAMDATA"], "metahil-locks")
    _FLAGS = os.O_RDWR | os.O_CREAT

    def _lock(descriptor: int) -> None:
        os.lseek(descriptor, _NOTE_BYTES, os.SEEK_SET)  # past the note, which others must read
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        finally:
            os.lseek(descriptor, 0, os.SEEK_SET)

else:
    import fcntl

    FOLDER = Path("/tmp/metahil-locks")
    _FLAGS = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextlib.contextmanager
def owning(devices: Iterable[tuple[str, str, Mapping[str, Any]]]) -> Iterator[None]:
    """Hold the addresses of these devices (kind, name, table), or say who does."""
    names = {a: name for kind, name, table in devices for a in addresses(kind, table)}
    with contextlib.ExitStack() as held:
        for address in sorted(names):
            held.enter_context(_holding(names[address], address))
        yield


def addresses(kind: str, table: Mapping[str, Any]) -> list[str]:
    """Where a table's device is, spelled one way. A simulated or remote one is nowhere."""
    settings = registry.resolve(kind, table, "bench", kind)[1]
    if isinstance(settings, BoardTables):
        return [address for board in settings.tables() for address in addresses(kind, board)]
    given = {key: value for key in _ADDRESS_KEYS if (value := getattr(settings, key, None))}
    if "host" in given:
        given["host"] = f"{given['host']}:{given.pop('port', '')}"
    return [_spelled(str(address)) for address in given.values()]


def _spelled(address: str) -> str:
    address = re.sub(r"(?i)^asrl(/.*)::instr$", r"\1", address.strip())
    if address.startswith("/"):
        return os.path.realpath(address)  # /dev/serial/by-id holds links
    address = re.sub(r"\blocalhost\b", "127.0.0.1", address.lower())
    address = re.sub(r"^(tcpip|usb|gpib)0::", r"\1::", address)
    address = re.sub(r"^tcpip::(.+)::(\d+)::socket$", r"\1:\2", address)
    return re.sub(r"^(socket|rfc2217)://|^ip:(.*):30431$", lambda m: m[2] and f"ip:{m[2]}", address)


@contextlib.contextmanager
def _holding(name: str, address: str) -> Iterator[None]:
    path = FOLDER / hashlib.sha256(address.encode()).hexdigest()[:32]
    try:
        descriptor = _acquire(path, f"{name}: {address}")
    except OSError as error:
        raise DeviceError(f"{name}: cannot lock {address} in {FOLDER}: {error.strerror}") from error
    try:
        with contextlib.suppress(OSError):  # a full disk costs only the note
            os.ftruncate(descriptor, 0)
            os.write(descriptor, this_process().encode(errors="replace")[:_NOTE_BYTES])
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
        os.close(descriptor)


def _acquire(path: Path, what: str) -> int:
    with contextlib.suppress(FileExistsError):
        FOLDER.mkdir()
        FOLDER.chmod(0o777)
    while True:
        with contextlib.ExitStack() as failing:
            descriptor = os.open(path, _FLAGS, 0o666)
            failing.callback(os.close, descriptor)
            with contextlib.suppress(PermissionError):  # another user made it, and did this
                os.chmod(descriptor if os.chmod in os.supports_fd else path, 0o666)  # noqa: PTH101
            try:
                _lock(descriptor)
            except (BlockingIOError, PermissionError):
                note = os.read(descriptor, _NOTE_BYTES).decode(errors="replace")
                holder = "".join(filter(str.isprintable, note)) or "another process"
                raise DeviceError(f"{what} is held by {holder}") from None
            if os.fstat(descriptor).st_nlink:  # or its last owner removed it as we opened it
                failing.pop_all()
                return descriptor
