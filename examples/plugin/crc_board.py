"""A board whose frame is 0xA5, one byte a cell and a CRC-16, and whose reply is 0x06."""

import binascii

import numpy as np

from hil.drivers.contracts import Context
from hil.drivers.specs import SurfaceSettings
from hil.drivers.surfaces.board import Board
from hil.drivers.transports import LineSettings


class CrcBoard(Board):
    """The template driver cannot compute a checksum, so this board needs a driver."""

    class Settings(SurfaceSettings, LineSettings):
        """The keys of its table in a bench file."""

    def __init__(self, name: str, settings: Settings, context: Context) -> None:
        spec = settings.spec(context.frequency_hz, context.folder)
        super().__init__(name, spec, settings.settle_s, settings.transport(), settings.retries)

    def _latch(self, codes: np.ndarray) -> None:
        cells = codes.tobytes()
        self._exchange(b"\xa5" + cells + binascii.crc_hqx(cells, 0).to_bytes(2), b"\x06")
