"""Reading a client's commands, and knowing when each was sent."""

import socket
import struct
import sys
import time

MAX_LINE = 1024
_STAMPED = sys.platform == "linux"
_SO_TIMESTAMP = 29  # Linux's, which `socket` does not name
_TIMEVAL = struct.Struct("ll")


class Wire:
    """One client's socket.

    A real radio starts a capture on its own processor, however busy the host is. Here a thread may
    wake milliseconds late, so a command is dated by the kernel's record of its arrival.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._pending = bytearray()
        self._arrived_s = time.time()
        if _STAMPED:
            connection.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)

    @property
    def age_s(self) -> float:
        """How long ago the latest bytes arrived."""
        return time.time() - self._arrived_s

    def words(self) -> list[str]:
        """The next line that is not blank."""
        while True:
            while (end := self._pending.find(b"\n")) < 0:
                if len(self._pending) > MAX_LINE:
                    raise ConnectionAbortedError
                self._receive()
            if words := self.read(end + 1).decode("latin-1").split():
                return words

    def read(self, count: int) -> bytes:
        while len(self._pending) < count:
            self._receive()
        data = bytes(self._pending[:count])
        del self._pending[:count]
        return data

    def send(self, data: bytes) -> None:
        self._connection.sendall(data)

    def _receive(self) -> None:
        notes: list[tuple[int, int, bytes]] = []
        if _STAMPED:
            data, notes, _, _ = self._connection.recvmsg(2**16, socket.CMSG_SPACE(_TIMEVAL.size))
        else:
            data = self._connection.recv(2**16)
        if not data:
            raise ConnectionResetError
        seconds, microseconds = _TIMEVAL.unpack(notes[0][2]) if notes else (time.time(), 0)
        self._arrived_s = seconds + microseconds / 1e6
        self._pending += data
