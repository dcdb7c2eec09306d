"""A board whose frame is 0xA5, one byte a cell and a CRC-16, and whose reply is 0x06."""

import binascii
import socket
from typing import Any

import numpy as np

import hil
from hil.drivers.contracts import Context
from hil.drivers.specs import SurfaceSettings
from hil.drivers.surfaces.board import Board
from hil.drivers.transports import LineSettings
from hil.sim_backends.emulators.base import HOST, TcpServer


class Firmware:
    """The board's side of the protocol, in front of the simulated surface `device`."""

    Settings = hil.Settings

    def __init__(self, driver: str, device: Any, settings: hil.Settings, lock: Any) -> None:
        self._device, self._lock = device, lock

    def start(self) -> dict[str, Any]:
        self._server = TcpServer(self._serve)
        return {"host": HOST, "port": self._server.port}

    def stop(self) -> None:
        self._server.stop()

    def _serve(self, connection: socket.socket) -> None:
        spec = self._device.spec
        while frame := connection.recv(1 + spec.layers * spec.cells + 2, socket.MSG_WAITALL):
            if frame[0] == 0xA5 and binascii.crc_hqx(frame[1:], 0) == 0:
                with self._lock:
                    self._device.write(np.frombuffer(frame[1:-2], np.uint8).reshape(spec.shape))
                connection.sendall(b"\x06")


class CrcBoard(Board):
    """The template driver cannot compute a checksum, so this board needs a driver."""

    Emulator = Firmware

    class Settings(SurfaceSettings, LineSettings):
        """The keys of its table in a bench file."""

    def __init__(self, name: str, settings: Settings, context: Context) -> None:
        spec = settings.spec(context.frequency_hz, context.folder)
        super().__init__(name, spec, settings.settle_s, settings.transport(), settings.retries)

    def _latch(self, codes: np.ndarray) -> None:
        cells = codes.tobytes()
        self._exchange(b"\xa5" + cells + binascii.crc_hqx(cells, 0).to_bytes(2), b"\x06")
