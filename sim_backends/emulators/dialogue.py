"""An instrument that answers lines on a raw socket, with faults on request."""

import contextlib
import select
import socket
import threading
from collections import deque
from collections.abc import Callable

from sim_backends.emulators.base import HOST, TcpServer
from sim_backends.emulators.faults import CUTS, Fault, Faults, FaultSettings

_MAX_LINE_BYTES = 2**16
_BLOCK_HEADER = 2  # what follows it is binary, and has no checksum to show damage


class LineServer:
    """Answers lines on a loopback socket, one line at a time over all its clients."""

    greeting = b""
    terminator = b"\n"  # the last byte of a line
    one_client = False  # a new client displaces the last

    def __init__(self, port: int) -> None:
        self.received: deque[str] = deque(maxlen=1000)
        self.stopping = threading.Event()
        self.faults = Faults(FaultSettings(), "")
        self.reboot: Callable[[], None] = lambda: None  # returns the instrument to its first state
        self._port = port
        self._server: TcpServer | None = None
        self._busy = threading.Lock()
        self._latest: socket.socket | None = None

    def answer(self, line: str) -> bytes:
        """Carry out one line, and return what goes back."""
        raise NotImplementedError

    def refuse(self) -> bytes:
        """Fail a line that would have worked."""
        raise NotImplementedError

    def inject(self, fault: Fault, on: str, times: int = 1) -> None:
        """Spoil the next `times` lines that contain `on`, whether they have a reply or not."""
        self.faults.inject(fault, on, times)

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
        self.faults.stop()
        if self._server:
            self._server.stop()

    def _serve(self, connection: socket.socket) -> None:
        if self.faults.away:
            return
        previous, self._latest = self._latest, connection
        if self.one_client and previous:
            with contextlib.suppress(OSError):
                previous.shutdown(socket.SHUT_RDWR)
        connection.sendall(self.greeting)
        pending = b""
        while len(pending) < _MAX_LINE_BYTES and (chunk := connection.recv(4096)):
            *lines, pending = (pending + chunk).split(self.terminator)
            for data in lines:
                line = data.decode(errors="replace").strip()
                with self._busy:
                    self.received.append(line)
                    reply = self._reply(line, fault := self.faults.injected(line))
                    if reply and not fault:
                        fault = self.faults.scheduled(line)
                    if fault == "reboot":
                        self.reboot()
                if fault == "late":  # a busy instrument catches up when it is next spoken to
                    select.select([connection], [], [], self.faults.settings.late_s)
                    fault = None
                text = _BLOCK_HEADER if reply.startswith(b"#") else None
                self.faults.deliver(fault, reply, connection.sendall, text)
                if fault in CUTS:
                    self.drop_clients()
                    return

    def _reply(self, line: str, fault: Fault | None) -> bytes:
        if isinstance(fault, bytes):
            return fault
        if fault == "ignore":
            return b""
        return self.refuse() if fault == "refuse" else self.answer(line)
