"""The settings and the ports that every driver of one kind has."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import Field, NonNegativeInt, PositiveFloat

from hil.common.cells import MAX_BITS, ideal_table, read_cell_table
from hil.common.errors import InputError
from hil.common.geometry import (
    MAX_LAYERS,
    MAX_PORTS,
    MAX_SIDE,
    Point,
    Side,
    SurfaceSpec,
)
from hil.common.settings import PathText, Settings, parse
from hil.common.ties import Ties
from hil.common.units import SPEED_OF_LIGHT_M_S


class SurfaceSettings(Settings):
    """The keys that every surface driver takes. A driver fixes or adds to them by subclassing."""

    layers: int = Field(1, ge=1, le=MAX_LAYERS)
    rows: int = Field(ge=1, le=MAX_SIDE)
    cols: int = Field(ge=1, le=MAX_SIDE)
    tied: Ties = None
    bits: int | None = Field(None, ge=1, le=MAX_BITS)
    cell_table: PathText | None = None
    pitch_m: PositiveFloat | tuple[PositiveFloat, PositiveFloat] | None = None
    gap_m: PositiveFloat | None = None
    position_m: Point = (0.0, 0.0, 0.0)
    azimuth_deg: float = 0.0
    settle_s: float = Field(0.001, ge=0, le=60)

    def spec(self, frequency_hz: float, folder: Path) -> SurfaceSpec:
        """The surface these keys describe. The pitch defaults to half a wavelength."""
        if self.cell_table is not None:
            table = read_cell_table(folder / self.cell_table)
            if self.bits is not None and len(table) > 2**self.bits:
                raise InputError(f"{self.cell_table} has more rows than {self.bits} bits can pick")
        elif self.bits is not None:
            table = ideal_table(self.bits)
        else:
            raise InputError("a surface needs bits or a cell_table")
        pitch = self.pitch_m or SPEED_OF_LIGHT_M_S / frequency_hz / 2
        shared = self.model_dump(include=set(SurfaceSpec.model_fields))
        pitch_m = pitch if isinstance(pitch, tuple) else (pitch, pitch)
        return parse(SurfaceSpec, {**shared, "table": table, "pitch_m": pitch_m}, "surface")


class RadioSpec(Settings):
    """A radio's channels. One that only sends has `rx` 0, and one that only listens has `tx` 0."""

    tx: NonNegativeInt
    rx: NonNegativeInt
    sample_rate_hz: PositiveFloat


class AnalyzerSpec(Settings):
    """The analyzer's ports that drive, and those that receive."""

    tx: int = Field(ge=1, le=MAX_PORTS)
    rx: int = Field(ge=1, le=MAX_PORTS)


class SwitchSpec(Settings):
    """An RF switch that fans one instrument channel out to `ports` antennas."""

    side: Side
    channel: NonNegativeInt = 0
    ports: int = Field(ge=2, le=MAX_PORTS)


def antennas_by_channel(side: Side, channels: int, switches: Iterable[SwitchSpec]) -> list[range]:
    """The antennas behind each channel. They are numbered by channel, then by switch port."""
    fan = [1] * channels
    for switch in switches:
        if switch.side == side:
            if switch.channel >= channels or fan[switch.channel] > 1:
                raise InputError(f"{side} channel {switch.channel} is absent or has two switches")
            fan[switch.channel] = switch.ports
    return [range(sum(fan[:index]), sum(fan[: index + 1])) for index in range(channels)]
