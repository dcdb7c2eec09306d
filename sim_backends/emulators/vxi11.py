"""The core channel of VXI-11, with the output queue of an IEEE 488.2 instrument behind it.

There is no port mapper, so a client names the port: `TCPIP::127.0.0.1,PORT::inst0::INSTR`.
"""

import select
import socket
import struct
import time
from typing import BinaryIO, Protocol

from hil.sim_backends.emulators.faults import CUTS, Fault, Faults

_CORE_PROGRAM = 0x0607AF
_CREATE_LINK, _WRITE, _READ, _CLEAR, _DESTROY_LINK = 10, 11, 12, 15, 23
_FLAG_END, _FLAG_TERMCHAR = 0x08, 0x80
_REASON_COUNT, _REASON_TERMCHAR, _REASON_END = 1, 2, 4
_IO_TIMEOUT = 15
_SUCCESS, _NO_PROGRAM, _NO_PROCEDURE = 0, 1, 3  # of an RPC call (RFC 5531)
_LAST_FRAGMENT = 1 << 31
_MAX_WRITE_BYTES = 2**16

QUERY_INTERRUPTED, QUERY_UNTERMINATED = -410, -420


class Instrument(Protocol):
    """What stands behind the channel. Every `LineServer` is one."""

    terminator: bytes
    faults: Faults

    def exchange(self, data: bytes) -> tuple[bytes, Fault | None]:
        """Carry out one line. Return its reply, and the fault that strikes it."""

    def query_error(self, code: int) -> None:
        """Note that the client broke the order of writes and reads."""

    def drop_clients(self) -> None: ...


class Vxi11Channel:
    """A reply waits until it is read, even when its client has gone, as on GPIB and USB.

    A new message discards what is left of it, be that one line feed, and is error -410 (IEEE 488.2,
    6.3.2.3). A read with no reply to come is error -420 (6.3.2.2).
    """

    def __init__(self, instrument: Instrument) -> None:
        self._instrument = instrument
        self._output = bytearray()
        self._ready_s = 0.0  # when a late reply can be read

    def serve(self, connection: socket.socket) -> None:
        """Answer one client's calls until it leaves."""
        message = b""
        with connection.makefile("rb") as stream:
            while call := _record(stream):
                xid, _, _, program, _, procedure = struct.unpack_from(">6I", call)
                arguments = _after_opaque(_after_opaque(call[28:])[4:])  # past the credentials
                status, result, ended = _SUCCESS, _words(0), False
                if program != _CORE_PROGRAM:
                    status, result = _NO_PROGRAM, b""
                elif procedure == _CREATE_LINK:
                    result = _words(0, 1, 0, _MAX_WRITE_BYTES)  # no error, link 1, no abort port
                elif procedure == _WRITE:
                    flags, size = struct.unpack_from(">2I", arguments, 12)
                    message += arguments[20 : 20 + size]
                    result, ended = _words(0, size), bool(flags & _FLAG_END)
                elif procedure == _READ:
                    result = self._read(connection, arguments)
                elif procedure == _CLEAR:
                    message, self._output = b"", bytearray()
                elif procedure != _DESTROY_LINK:
                    status, result = _NO_PROCEDURE, b""
                reply = _words(xid, 1, 0, 0, 0, status) + result
                connection.sendall(_words(_LAST_FRAGMENT | len(reply)) + reply)
                if ended:  # after the reply, since a write returns once the bytes are taken
                    self._execute(message)
                    message = b""

    def _execute(self, message: bytes) -> None:
        instrument = self._instrument
        for line in message.removesuffix(instrument.terminator).split(instrument.terminator):
            if self._output:
                self._output.clear()
                instrument.query_error(QUERY_INTERRUPTED)
            reply, fault = instrument.exchange(line)
            late = fault == "late"
            self._ready_s = time.monotonic() + late * instrument.faults.settings.late_s
            instrument.faults.deliver(
                None if late else fault, reply, self._output.extend, checked_bytes(reply)
            )
            if fault in CUTS:
                instrument.drop_clients()
                raise ConnectionError

    def _read(self, connection: socket.socket, arguments: bytes) -> bytes:
        _, count, timeout_ms, _, flags, termchar = struct.unpack_from(">6I", arguments)
        if not self._output:
            self._instrument.query_error(QUERY_UNTERMINATED)
        wait_s = max(self._ready_s - time.monotonic(), 0) if self._output else float("inf")
        select.select([connection], [], [], min(wait_s, timeout_ms / 1e3))  # or until it leaves
        if wait_s > timeout_ms / 1e3:
            return _words(_IO_TIMEOUT, 0, 0)
        data, reason = bytes(self._output[:count]), 0
        if flags & _FLAG_TERMCHAR and (at := data.find(termchar & 0xFF)) >= 0:
            data, reason = data[: at + 1], _REASON_TERMCHAR
        del self._output[: len(data)]
        reason |= _REASON_COUNT * (len(data) == count) | _REASON_END * (not self._output)
        return _words(0, reason, len(data)) + data + bytes(-len(data) % 4)


def checked_bytes(reply: bytes) -> int | None:
    """How many leading bytes would show damage: a block's first two, or else all."""
    return 2 if reply.startswith(b"#") else None


def _words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def _after_opaque(data: bytes) -> bytes:
    size = int.from_bytes(data[:4])
    return data[4 + size + -size % 4 :]


def _record(stream: BinaryIO) -> bytes:
    """The next RPC record, or nothing if the client has gone."""
    record = b""
    while len(header := stream.read(4)) == 4:
        last, size = divmod(int.from_bytes(header), _LAST_FRAGMENT)
        if size > 2 * _MAX_WRITE_BYTES or len(fragment := stream.read(size)) < size:
            break
        record += fragment
        if last:
            return record
    return b""
