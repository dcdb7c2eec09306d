"""The OpenRIS of James Rains: up to three tiles behind a TCP server on a Raspberry Pi."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from hil.common.errors import InputError
from hil.common.settings import Settings
from hil.drivers.contracts import Context
from hil.drivers.specs import SurfaceSettings
from hil.drivers.surfaces.board import Board
from hil.drivers.transports import RetrySettings, TcpTransport

SIDE = 16

# For each code, the cell's two digits on the wire, one for each polarisation.
_DIGITS = {
    "both": ((0, 0), (1, 1)),
    "first": ((0, 0), (1, 0)),
    "second": ((0, 0), (0, 1)),
    "independent": ((0, 0), (0, 1), (1, 0), (1, 1)),
}


class TileSettings(Settings):
    """The tiles from left to right, and which of a cell's two digits a code sets."""

    # The server dies at tile 4, and takes tile 0 for tile 3.
    tiles: tuple[Annotated[int, Field(ge=1, le=3)], ...] = Field((1,), min_length=1)
    polarisation: Literal["both", "first", "second", "independent"] = "both"

    @model_validator(mode="after")
    def _each_tile_once(self) -> Self:
        if len(set(self.tiles)) < len(self.tiles):
            raise InputError("tiles names a tile twice")
        return self


class OpenRisSettings(SurfaceSettings, RetrySettings, TileSettings):
    """`cols` follows from the number of tiles."""

    host: str = Field(min_length=1)
    port: int = Field(13591, ge=1, le=65535)
    layers: Literal[1] = 1
    rows: Literal[16] = 16
    cols: Literal[16, 32, 48] = 16
    pitch_m: PositiveFloat | tuple[PositiveFloat, PositiveFloat] = 0.03
    settle_s: float = Field(0.01, ge=0, le=60)  # unpublished; the author's client waits this long


class OpenRis(Board):
    """The server has no read-back, so a restart shows only as a lost connection."""

    Settings = OpenRisSettings
    advice = "check that the tile server runs, and that no other client is connected to it"

    def __init__(self, name: str, settings: OpenRisSettings, context: Context) -> None:
        self._tiles = settings.tiles
        self._digits = np.array(_DIGITS[settings.polarisation], np.uint8)
        cols, levels = SIDE * len(self._tiles), len(self._digits)
        if settings.changed("cols") and settings.cols != cols:
            raise InputError(f"cols is {settings.cols}, but tiles makes {cols} columns")
        if levels > 2 and settings.cell_table is None:
            raise InputError("independent polarisations need a cell_table with four rows")
        shaped = settings.model_copy(update={"cols": cols, "bits": settings.bits or levels // 2})
        spec = shaped.spec(context.frequency_hz, context.folder)
        if spec.levels != levels:
            raise InputError(
                f"polarisation {settings.polarisation!r} has {levels} codes, not {spec.levels}"
            )
        line = TcpTransport(settings.host, settings.port, settings.timeout_s)
        super().__init__(name, spec, settings.settle_s, line, settings.retries)

    def identity(self) -> dict[str, str]:
        return {**super().identity(), "model": "OpenRIS"}

    def _prove(self, codes: np.ndarray) -> None:
        self._latch(codes)  # a host that lost its power closes no connection

    def _latch(self, codes: np.ndarray) -> None:
        for tile, cells in zip(self._tiles, np.hsplit(codes[0], len(self._tiles)), strict=True):
            # Cell (r, c) is digits 30 - 2r and 31 - 2r of wire row c.
            text = np.full((SIDE, 2 * SIDE, 2), ord(" "), np.uint8)
            text[..., 0] = self._digits[cells[::-1].T].reshape(SIDE, -1) + ord("0")
            text[:, -1, 1] = ord(";")
            self._exchange(b"%02d" % tile + text.tobytes()[:-1], b"a")
