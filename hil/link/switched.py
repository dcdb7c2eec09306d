"""A larger array formed over time, by stepping RF switches."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from hil.common.errors import InputError
from hil.common.geometry import Side
from hil.common.layout import Layout
from hil.drivers.contracts import Switch
from hil.drivers.specs import antennas_by_channel
from hil.link.reading import Coherence, FrameError, Link, Position, Reading


class SwitchedLink:
    """Repeats each exchange for every switch position.

    What the transmit antennas would have added in the air is added here, in software, and so is
    the noise of each position. As with a wired array, `min_snr_db` applies to the mean over all
    antennas. A position at which no frame can be found reads zero.
    """

    def __init__(
        self,
        inner: Link,
        switches: Iterable[Switch],
        layout: Layout,
        min_snr_db: float = -math.inf,
    ) -> None:
        self._inner, self._switches, self._layout = inner, list(switches), layout
        self._min_snr_db = min_snr_db
        self._tx_steps, self._rx_steps = self._steps("tx"), self._steps("rx")
        self._positions: list[Position] = list(
            itertools.product(range(len(self._tx_steps)), range(len(self._rx_steps)))
        )
        self._selected: dict[int, int] = {}  # by switch, within one exchange

    @property
    def coherence(self) -> Coherence:
        return self._inner.coherence

    def acquire(self) -> None:
        """Lock on through the first antennas that can be heard."""
        self._selected = {}
        for position in self._positions:
            self._select(position)
            try:
                self._inner.acquire()
                return
            except FrameError as error:
                if not error.faint or position == self._positions[-1]:
                    raise

    def mute(self) -> None:
        self._inner.mute()

    def exchange(self, symbols: np.ndarray | None = None) -> Reading:
        tones, rx, tx = self._layout.shape
        if symbols is not None and symbols.shape[1:] != (tones, tx):
            raise InputError(f"symbols must have shape [uses, {tones}, {tx}], not {symbols.shape}")
        heard = self._hear(symbols)
        response = np.zeros(self._layout.shape, complex)
        received = np.zeros((0 if symbols is None else len(symbols), tones, rx), complex)
        noise_power = np.zeros(rx)
        usual_noise = np.mean([reading.noise_power for reading in heard.values()], axis=0)
        for position in self._positions:
            senders, sending = self._tx_steps[position[0]]
            listeners, new = self._rx_steps[position[1]]
            rows, columns, reading = listeners[new], senders[sending], heard.get(position)
            noise_power[rows] += (reading.noise_power if reading else usual_noise)[new]
            if reading:
                response[:, rows[:, None], columns] = reading.response[:, new][..., sending]
                received[..., rows] += reading.symbols[..., new]
        time_s = float(np.mean([reading.time_s for reading in heard.values()]))
        whole = Reading(response, received, noise_power, time_s)
        if not replace(whole, noise_power=usual_noise).audible(self._min_snr_db):
            raise FrameError("weak")
        return whole

    def _hear(self, symbols: np.ndarray | None) -> dict[Position, Reading]:
        """The reading at each position where there is one."""
        self._selected, heard = {}, {}
        for position in self._positions:
            senders, sending = self._tx_steps[position[0]]
            part = None if symbols is None else symbols[..., senders] * sending
            self._select(position)
            if reading := self._inner.listen(part, position):
                heard[position] = reading
        if heard and self._positions[-1] not in heard:
            # Silence up to the end may be a radio's failure. It is a null only if they still work.
            best = max(heard, key=lambda place: float(np.linalg.norm(heard[place].response)))
            self._select(best)
            if not self._inner.listen(None, best):
                heard = {}
        if not heard:
            raise FrameError("lost")
        return heard

    def _select(self, position: Position) -> None:
        for index, switch in enumerate(self._switches):
            port = min(position[switch.spec.side == "rx"], switch.spec.ports - 1)
            if self._selected.get(index) != port:
                switch.select(port)
                self._selected[index] = port

    def _steps(self, side: Side) -> list[tuple[np.ndarray, np.ndarray]]:
        """At each step of one side's switches: each channel's antenna, and whether it is new."""
        specs = [switch.spec for switch in self._switches if switch.spec.side == side]
        channels = getattr(self._layout, side) - sum(spec.ports - 1 for spec in specs)
        fans = antennas_by_channel(side, channels, specs)
        return [
            (
                np.array([fan[min(step, len(fan) - 1)] for fan in fans]),
                np.array([step < len(fan) for fan in fans]),
            )
            for step in range(max(map(len, fans)))
        ]
