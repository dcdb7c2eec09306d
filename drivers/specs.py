"""The settings and the ports that every driver of one kind has."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator, model_validator

from hil.common.cells import MAX_BITS, ideal_table, read_cells
from hil.common.errors import InputError
from hil.common.geometry import (
    MAX_LAYERS,
    MAX_PORTS,
    MAX_SIDE,
    Point,
    Side,
    SurfaceSpec,
)
from hil.common.measured_cells import MeasuredCells
from hil.common.settings import PathText, Settings, parse
from hil.common.ties import Ties
from hil.common.units import SPEED_OF_LIGHT_M_S

_SAME_DEG = 1e-6  # positions this close differ only by rounding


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

    @field_validator("bits", mode="before")
    @classmethod
    def _no_dac(cls, bits: object) -> object:
        if isinstance(bits, int) and bits > MAX_BITS:
            raise InputError(
                f"a cell has at most {MAX_BITS} bits, not {bits}. For a wider DAC, remove bits and "
                "give a cell_table with a column of DAC words or volts"
            )
        return bits

    def measured_cells(self, frequency_hz: float, folder: Path) -> MeasuredCells | None:
        """The states of `cell_table` that have a code, if there is such a table."""
        if self.cell_table is None:
            return None
        return read_cells(folder / self.cell_table).reduced(2**MAX_BITS, frequency_hz)

    def spec(self, frequency_hz: float, folder: Path) -> SurfaceSpec:
        """The surface these keys describe. The pitch defaults to half a wavelength."""
        words = None
        if cells := self.measured_cells(frequency_hz, folder):
            table = tuple(cells.at(frequency_hz).tolist())
            words = None if cells.dac_words is None else cells.dac_words.tolist()
            if self.bits is not None and len(table) > 2**self.bits:
                raise InputError(
                    f"{self.cell_table} has more states than {self.bits} bits can pick"
                )
        elif self.bits is not None:
            table = ideal_table(self.bits)
        else:
            raise InputError("a surface needs bits or a cell_table")
        pitch = self.pitch_m or SPEED_OF_LIGHT_M_S / frequency_hz / 2
        shared = self.model_dump(include=set(SurfaceSpec.model_fields))
        pitch_m = pitch if isinstance(pitch, tuple) else (pitch, pitch)
        found = {"table": table, "dac_words": words, "pitch_m": pitch_m}
        return parse(SurfaceSpec, shared | found, "surface")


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


class MeterSpec(Settings):
    """What a meter's levels are in."""

    unit: str = Field("dBm", min_length=1, max_length=40)


class SourceSpec(Settings):
    """A signal generator's level. It has no default, and nothing raises it."""

    power_dbm: float = Field(ge=-150, le=30)


class PositionerSpec(Settings):
    """What a positioner moves, about which axis, and how far.

    Azimuth grows counter-clockwise seen from above, and elevation upward. A surface's position is
    its turn from where the bench file puts it. An antenna's position is its direction from the
    first surface's centre, with 0 on the normal of that surface before any turn.
    With `step_deg`, only its multiples can be reached.
    """

    axis: Literal["azimuth_deg", "elevation_deg"] = "azimuth_deg"
    moves: Literal["surface", "receiver", "transmitter"] = "surface"
    min_deg: float = Field(ge=-720, le=720)
    max_deg: float = Field(ge=-720, le=720)
    step_deg: float | None = Field(None, ge=1e-5, le=360)

    @model_validator(mode="after")
    def _can_travel(self) -> Self:
        if self.min_deg >= self.max_deg:
            raise InputError("min_deg must be below max_deg")
        if not self.min_deg - _SAME_DEG <= self.nearest_deg(0.0) <= self.max_deg + _SAME_DEG:
            raise InputError("no multiple of step_deg lies between min_deg and max_deg")
        return self

    def nearest_deg(self, position_deg: float) -> float:
        """The reachable position that is nearest to `position_deg`."""
        if self.step_deg is None:
            return float(min(max(position_deg, self.min_deg), self.max_deg))
        first = math.ceil((self.min_deg - _SAME_DEG) / self.step_deg)
        last = math.floor((self.max_deg + _SAME_DEG) / self.step_deg)
        return round(min(max(round(position_deg / self.step_deg), first), last) * self.step_deg, 9)

    def require_reachable(self, positions_deg: ArrayLike) -> None:
        """Raise `InputError` for the first position beyond the limits or between two steps."""
        try:
            positions = np.asarray(positions_deg, dtype=float).ravel().tolist()
        except (TypeError, ValueError) as error:
            raise InputError("positions must be numbers, in degrees") from error
        for position in positions:
            if not self.min_deg - _SAME_DEG <= position <= self.max_deg + _SAME_DEG:
                raise InputError(
                    f"{position:g} degrees is outside its travel, from min_deg = {self.min_deg:g} "
                    f"to max_deg = {self.max_deg:g}"
                )
            if abs((nearest := self.nearest_deg(position)) - position) > 2 * _SAME_DEG:
                raise InputError(
                    f"{position:.9g} degrees is not a multiple of step_deg = {self.step_deg:g}; "
                    f"the nearest position is {nearest:.9g}"
                )


def antennas_by_channel(side: Side, channels: int, switches: Iterable[SwitchSpec]) -> list[range]:
    """The antennas behind each channel. They are numbered by channel, then by switch port."""
    fan = [1] * channels
    for switch in switches:
        if switch.side == side:
            if switch.channel >= channels or fan[switch.channel] > 1:
                raise InputError(f"{side} channel {switch.channel} is absent or has two switches")
            fan[switch.channel] = switch.ports
    return [range(sum(fan[:index]), sum(fan[: index + 1])) for index in range(channels)]
