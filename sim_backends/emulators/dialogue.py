"""An instrument that answers lines on a raw socket, with faults on request."""

import contextlib
import socket
import threading
from collections import deque
from dataclasses import dataclass
from typing import Literal

from sim_backends.emulators.base import HOST, TcpServer

Fault = Literal["late", "hang up", "refuse", "ignore"] | bytes

_MAX_LINE_BYTES = 2**16


@dataclass
class _Injected:
    fault: Fault
    on: str
    times: int


class LineServer:
    """Answers lines on a loopback socket, one line at a time over all its clients."""

    greeting = b""
    terminator = b"\n"  # the last byte of a line
    one_client = False  # a new client displaces the last

    def __init__(self, port: int) -> None:
        self.received: deque[str] = deque(maxlen=1000)
        self.stopping = threading.Event()
        self._port = port
        self._server: TcpServer | None = None
        self._busy = threading.Lock()
        self._faults: list[_Injected] = []
        self._latest: socket.socket | None = None

    def answer(self, line: str) -> bytes:
        """Carry out one line, and return what goes back."""
        raise NotImplementedError

    def refuse(self) -> bytes:
        """Fail a line that would have worked."""
        raise NotImplementedError

    def inject(self, fault: Fault, on: str, times: int = 1) -> None:
        """Spoil the next `times` lines that contain `on`.

        "late" holds the reply back until the client's next line. Bytes replace the reply.
        """
        self._faults.append(_Injected(fault, on.upper(), times))

    def listen(self) -> str:
        """Begin serving, and return the VISA resource."""
        self.stopping.clear()
        self._server = TcpServer(self._serve, self._port)
        return f"TCPIP::{HOST}::{self._server.port}::SOCKET"

    def drop_clients(self) -> None:
        if self._server:
            self._server.drop_clients()

    def stop(self) -> None:
        self.stopping.set()
        if self._server:
            self._server.stop()

    def _serve(self, connection: socket.socket) -> None:
        previous, self._latest = self._latest, connection
        if self.one_client and previous:
            with contextlib.suppress(OSError):
                previous.shutdown(socket.SHUT_RDWR)
        connection.sendall(self.greeting)
        held = pending = b""
        while len(pending) < _MAX_LINE_BYTES and (chunk := connection.recv(4096)):
            *lines, pending = (pending + chunk).split(self.terminator)
            for data in lines:
                line = data.decode(errors="replace").strip()
                with self._busy:
                    self.received.append(line)
                    if (fault := self._fault(line)) == "hang up":
                        return
                    reply = self._reply(line, fault)
                sent, held = (held, reply) if fault == "late" else (held + reply, b"")
                connection.sendall(sent)

    def _reply(self, line: str, fault: Fault | None) -> bytes:
        if isinstance(fault, bytes):
            return fault
        if fault == "ignore":
            return b""
        return self.refuse() if fault == "refuse" else self.answer(line)

    def _fault(self, line: str) -> Fault | None:
        for injected in self._faults:
            if injected.times > 0 and injected.on in line.upper():
                injected.times -= 1
                return injected.fault
        return None
