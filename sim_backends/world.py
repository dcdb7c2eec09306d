"""The state that a simulated bench's devices share: the time, the room, the codes, the switches."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hil.common.errors import DeviceError, InputError
from hil.common.geometry import Side, SurfaceSpec
from hil.common.measured_cells import MeasuredCells
from hil.common.seeds import stream
from hil.drivers.contracts import Clock, Context
from hil.drivers.specs import SwitchSpec, antennas_by_channel
from hil.sim_backends.activation import Drive
from hil.sim_backends.effects import Effects
from hil.sim_backends.room import PhysicalRoom

if TYPE_CHECKING:
    from hil.sim_backends.meter import SimSource
    from hil.sim_backends.radio import SimRadio

_LENT_ROOM_DELAY_S = 1e-6
_FORESIGHT_S = 0.005


class VirtualClock:
    """Time that passes only when something waits."""

    def __init__(self) -> None:
        self._now_s = 0.0

    def now_s(self) -> float:
        return self._now_s

    def sleep(self, duration_s: float) -> None:
        self._now_s += max(duration_s, 0.0)


@dataclass(frozen=True)
class _Change:
    time_s: float
    before: dict[str, np.ndarray]


class World:
    """One simulated bench. Devices join it as they are constructed.

    An emulator passes the host's `clock`, and operations then take only the time that they take.
    """

    Settings = Effects

    def __init__(
        self, name: str, settings: Effects, context: Context, clock: Clock | None = None
    ) -> None:
        if settings.twin is not None and context.room is None:
            raise InputError(f"{name}: simulation.twin is set, but no twin was lent as the room")
        if settings.surface.activation and context.room:
            raise InputError(f"{name}: a lent room has no cells for simulation.surface.activation")
        self.effects = settings
        self.context = context
        self.clock: Clock = clock or VirtualClock()
        self.surfaces: dict[str, SurfaceSpec] = {}
        self.cell_tables: dict[str, MeasuredCells] = {}  # of the surfaces that have one
        self.codes: dict[str, np.ndarray] = {}
        self.switches: dict[SwitchSpec, int] = {}  # each one's selected port
        self.transmitter: SimRadio | None = None
        self.source: SimSource | None = None
        self.angles: dict[tuple[str, str], float] = {}  # by what a positioner moves, and its axis
        self._start_s = self.clock.now_s()
        self._age_s = self.fresh("age").uniform(0, settings.room.max_age_s)
        self._changes: list[_Change] = []
        self._asked_hz: np.ndarray | None = None  # the offsets of the last response
        self._drive: Drive = 0.0  # and what was sent for it
        self._foreseen: tuple[float, np.ndarray] | None = None  # there, for these codes; and when

    def fixed(self, *names: object) -> np.random.Generator:
        """A random stream that is the same at every opening."""
        return stream(self.effects.seed, *names)

    def fresh(self, *names: object) -> np.random.Generator:
        """A random stream that is new at every opening."""
        return stream(self.effects.seed, "opening", self.context.opening, *names)

    def elapsed_s(self) -> float:
        """Time since the bench was built."""
        return self.clock.now_s() - self._start_s

    def spend(self, duration_s: float) -> None:
        """Charge the virtual clock for an operation."""
        if isinstance(self.clock, VirtualClock):
            self.clock.sleep(duration_s)

    @cached_property
    def room(self) -> PhysicalRoom:
        """The truth, built once every surface has joined."""
        return PhysicalRoom(self.surfaces, self.effects, self.context, self.cell_tables)

    @property
    def max_delay_s(self) -> float:
        """The latest arrival."""
        return _LENT_ROOM_DELAY_S if self.context.room else self.room.max_delay_s

    def latch(self, name: str, codes: np.ndarray) -> None:
        """Start a surface's cells moving to `codes`."""
        change = _Change(self.elapsed_s(), self.codes)
        self._changes = [c for c in self._changes if self._unsettled(c) > 0] + [change]
        self.codes, self._foreseen = {**self.codes, name: codes}, None

    def turn(self, moves: str, axis: str, position_deg: float) -> None:
        """Put the surfaces, or the antennas of one end, at a positioner's new position."""
        angles = self.angles | {(moves, axis): position_deg}
        self.room.place(angles)
        self.angles, self._foreseen = angles, None

    def foresee(self) -> None:
        """Work out the next response now. A real room answers at once, and so should emulators."""
        if self._asked_hz is not None and self._foreseen is None:
            self._foreseen = self.elapsed_s(), self._between_antennas(self.codes, self._asked_hz)

    def response(
        self, offsets_hz: np.ndarray, rx_channels: int, tx_channels: int, drive: Drive = 0.0
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The channel `[f, rx, tx]` between an instrument's ports, and what has yet to die away.

        The second part, None once the surfaces have settled, decays with their time constant.
        `drive` is what the instrument's channels send, which matters only to nonlinear cells.
        """
        rx, tx = self._selected("rx", rx_channels), self._selected("tx", tx_channels)
        if self.effects.surface.activation:
            self._drive, self._foreseen = drive, None
            if isinstance(drive, np.ndarray):
                feeds = np.eye(len(self.context.antennas.tx_m))[:, tx]
                self._drive = feeds @ drive @ feeds.T
        states = [change.before for change in self._changes] + [self.codes]
        settled = later = self._settled(offsets_hz)
        transient = None
        for change, codes in reversed(list(zip(self._changes, states, strict=False))):
            if (weight := self._unsettled(change)) == 0:
                break
            earlier = self._between_antennas(codes, offsets_hz)
            transient = weight * (earlier - later) + (0 if transient is None else transient)
            later = earlier
        return settled[:, rx][..., tx], None if transient is None else transient[:, rx][..., tx]

    def _settled(self, offsets_hz: np.ndarray) -> np.ndarray:
        asked_hz = self._asked_hz
        if self._foreseen and asked_hz is not None and np.array_equal(offsets_hz, asked_hz):
            time_s, response = self._foreseen
            if self.elapsed_s() - time_s < _FORESIGHT_S:
                return response
        self._asked_hz, self._foreseen = offsets_hz, None
        return self._between_antennas(self.codes, offsets_hz)

    def _unsettled(self, change: _Change) -> float:
        since_s, settling_s = self.elapsed_s() - change.time_s, self.effects.surface.settling_s
        return math.exp(-since_s / settling_s) if since_s < 9 * settling_s else 0.0

    def _between_antennas(self, codes: dict[str, np.ndarray], offsets_hz: np.ndarray) -> np.ndarray:
        if self.context.room:
            return self.context.room(codes, offsets_hz)
        moved = self.elapsed_s() >= self.effects.room.move_after_s
        return self.room.response(
            codes, offsets_hz, self._age_s + self.elapsed_s(), moved, self._drive
        )

    def _selected(self, side: Side, channels: int) -> list[int]:
        ports = {s.channel: port for s, port in self.switches.items() if s.side == side}
        fans = antennas_by_channel(side, channels, self.switches)
        return [fan[ports.get(channel, 0)] for channel, fan in enumerate(fans)]


class SimDevice:
    """What every simulated device does alike."""

    needs_antennas = True

    def __init__(self, name: str, context: Context) -> None:
        if not isinstance(context.simulation, World):
            raise InputError("a simulated device needs a simulated bench around it")
        placed = context.room or (context.antennas.tx_m and context.antennas.rx_m)
        if self.needs_antennas and not placed:
            raise InputError("a simulated bench needs antennas.tx_m and antennas.rx_m")
        self.name = name
        self.world = context.simulation
        self._is_open = False

    def open(self) -> None:
        self._is_open = True

    def close(self) -> None:
        self._is_open = False

    def identity(self) -> dict[str, str]:
        return {"model": "simulated", "serial": f"seed {self.world.effects.seed}"}

    def _require_open(self) -> None:
        if not self._is_open:
            raise DeviceError(f"{self.name}: the device is not open")
