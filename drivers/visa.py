"""One connection through pyvisa, on which a late reply can never answer a later question."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydantic import Field, field_validator

from drivers.errors import DeviceError, InputError
from drivers.settings import Settings

MAX_REPLY_BYTES = 2**24
_CHUNK_BYTES = 4096


class VisaSettings(Settings):
    """The keys of every device that is reached through VISA."""

    resource: str
    visa_library: str = "@py"  # pyvisa-py; "@ivi" is a vendor's VISA
    timeout_s: float = Field(5.0, ge=0.001, le=3600)

    @field_validator("resource")
    @classmethod
    def _names_one_device(cls, resource: str) -> str:
        if "::" not in resource or set("*?") & set(resource):
            raise InputError(
                f"{resource!r} must be one device's VISA name, such as TCPIP::HOST::5025::SOCKET"
            )
        return resource.strip()


class VisaConnection:
    """Text, raw bytes and binary blocks to and from one VISA resource.

    A failed or interrupted call drops the connection, and the next call makes a new one. `clear()`
    is never used: it misses a reply that has yet to arrive, and hangs once the peer has closed.
    """

    def __init__(self, name: str, settings: VisaSettings, terminator: str = "\n") -> None:
        self.name, self.settings, self._terminator = name, settings, terminator
        self.is_open = False
        self._resource: Any = None

    def open(self) -> None:
        """Connect. After a failure the connection stays closed."""
        self.close()
        self.is_open = True
        try:
            with self._using("connecting"):
                pass
        except BaseException:
            self.is_open = False
            raise

    def close(self) -> None:
        self.is_open = False
        self.drop()

    def drop(self) -> None:
        """Discard the connection, and with it every reply that is still on its way."""
        resource, self._resource = self._resource, None
        if resource is not None:
            with suppress(Exception):  # a dead connection has nothing left to lose
                resource.close()

    def write_bytes(self, data: bytes) -> None:
        """Send `data` as it is, with no terminator."""
        with self._using("sending") as resource:
            resource.write_raw(data)

    def read_bytes(self, count: int, timeout_s: float | None = None) -> bytes:
        """Exactly `count` bytes, whatever their values."""
        with self._using("waiting for a reply") as resource:
            return _read(resource, count, self._deadline_s(timeout_s))

    def read_until(self, end: bytes, timeout_s: float | None = None) -> bytes:
        """Bytes up to and including `end`."""
        with self._using("waiting for a reply") as resource:
            return _read_until(resource, end, self._deadline_s(timeout_s))

    def write(self, command: str) -> None:
        """Send one line that has no reply."""
        self.write_bytes((command + self._terminator).encode())

    def query(self, command: str, timeout_s: float | None = None) -> str:
        """Send one line, and return the next line that is not blank, stripped."""
        with self._using(f"waiting for the reply to {command!r}") as resource:
            self.write(command)
            deadline_s = self._deadline_s(timeout_s)
            while not (line := _read_until(resource, b"\n", deadline_s).strip()):
                pass
            return line.decode()

    def query_block(self, command: str, timeout_s: float | None = None) -> bytes:
        """Send one line, and return the content of the IEEE 488.2 definite block that answers it.

        Not every device ends a block with a line feed, so the next query skips one if it is there.
        """
        with self._using(f"waiting for the reply to {command!r}") as resource:
            self.write(command)
            deadline_s = self._deadline_s(timeout_s)
            while (first := _read(resource, 1, deadline_s)).isspace():
                pass
            if first == b"#" and (digits := _read(resource, 1, deadline_s)).isdigit():
                size = _read(resource, int(digits), deadline_s)
                if size.isdigit():
                    return _read(resource, int(size), deadline_s)
            raise ValueError("it is not a binary block of stated length")

    def _deadline_s(self, timeout_s: float | None) -> float:
        return time.monotonic() + (self.settings.timeout_s if timeout_s is None else timeout_s)

    @contextmanager
    def _using(self, doing: str) -> Iterator[Any]:
        if not self.is_open:
            raise DeviceError(f"{self.name}: the device is not open")
        try:
            if self._resource is None:
                self._connect()
            yield self._resource
        except BaseException as error:
            self.drop()
            # pyvisa and its backends raise everything from VisaIOError to a bare Exception.
            if isinstance(error, DeviceError) or not isinstance(error, Exception):
                raise
            raise DeviceError(
                f"{self.name} ({self.settings.resource}), {doing}: {_cause(error)}"
            ) from error

    def _connect(self) -> None:
        import pyvisa

        # The manager is shared by the whole process, so it is never closed here.
        manager = pyvisa.ResourceManager(self.settings.visa_library)
        timeout_ms = round(1000 * self.settings.timeout_s)
        self._resource = manager.open_resource(
            self.settings.resource, open_timeout=timeout_ms, timeout=timeout_ms
        )
        # pyvisa-py opens a refused port without complaint, and rejects VISA's no-delay attribute,
        # without which a write holds up the next one for 40 ms. Its socket can do both.
        session = getattr(manager.visalib, "sessions", {}).get(self._resource.session)
        if isinstance(link := getattr(session, "interface", None), socket.socket):
            if code := link.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code))
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _read(resource: Any, count: int, deadline_s: float) -> bytes:
    if count > MAX_REPLY_BYTES:
        raise ValueError(f"it is longer than {MAX_REPLY_BYTES} bytes")
    data = bytearray()
    while len(data) < count:
        _allow(resource, deadline_s)
        data += resource.read_bytes(min(count - len(data), _CHUNK_BYTES))
    return bytes(data)


def _read_until(resource: Any, end: bytes, deadline_s: float) -> bytes:
    resource.read_termination = chr(end[-1])
    data = bytearray()
    while not data.endswith(end):
        if len(data) > MAX_REPLY_BYTES:
            raise ValueError(f"it is longer than {MAX_REPLY_BYTES} bytes")
        _allow(resource, deadline_s)
        data += resource.read_bytes(_CHUNK_BYTES, break_on_termchar=True)
    return bytes(data)


def _allow(resource: Any, deadline_s: float) -> None:
    """Give the next read what is left of the time. VISA would start it afresh for each."""
    if (left_s := deadline_s - time.monotonic()) <= 0:
        raise TimeoutError
    resource.timeout = max(1, round(1000 * left_s))


def _cause(error: Exception) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused; check the port, and that the device's server is on"
    if isinstance(error, TimeoutError) or getattr(error, "abbreviation", "") == "VI_ERROR_TMO":
        return "no answer in time; check the cable and timeout_s, and that no other program has it"
    if isinstance(error, UnicodeDecodeError):
        return f"the reply is garbled: {error.object[:80]!r}"
    return str(error) or type(error).__name__
