"""Run with `pip install . pytest` and `pytest`."""

import binascii
import socket

import numpy as np

from hil.drivers import registry
from hil.drivers.conformance import Subject, verify
from hil.drivers.contracts import Context
from hil.sim_backends.emulators.base import HOST, TcpServer


def test_the_driver_conforms() -> None:
    cells = np.zeros((1, 4, 6), np.uint8)

    def firmware(connection: socket.socket) -> None:
        while frame := connection.recv(1 + cells.size + 2, socket.MSG_WAITALL):
            if frame[0] == 0xA5 and binascii.crc_hqx(frame[1:], 0) == 0:
                cells.flat = list(frame[1:-2])
                connection.sendall(b"\x06")

    server = TcpServer(firmware)
    shape = {"rows": 4, "cols": 6, "bits": 2}
    table = {"driver": "crc-board", "host": HOST, "port": server.port, **shape}
    board = registry.build("surface", "ris", table, Context(28e9), "test", "surfaces.ris")
    try:
        assert "latches_codes" in verify(Subject(board, 28e9, observe=lambda: cells))
    finally:
        server.stop()
