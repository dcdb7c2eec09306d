"""A larger array formed over time, by stepping RF switches."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from drivers.contracts import Switch
from drivers.layout import Layout
from drivers.specs import Side, antennas_by_channel
from hil.link.reading import Coherence, Path, Reading


class SwitchedLink:
    """Repeats each exchange for every switch position.

    What the transmit antennas would have added in the air is added here, in software, and so is
    the noise of each position.
    """

    def __init__(self, inner: Path, switches: Iterable[Switch], layout: Layout) -> None:
        self._inner, self._switches, self._layout = inner, list(switches), layout

    @property
    def coherence(self) -> Coherence:
        return self._inner.coherence

    def acquire(self) -> None:
        for switch in self._switches:
            switch.select(0)
        self._inner.acquire()

    def mute(self) -> None:
        self._inner.mute()

    def exchange(self, symbols: np.ndarray | None = None) -> Reading:
        tones, rx, _ = self._layout.shape
        response = np.zeros(self._layout.shape, complex)
        received = np.zeros((0 if symbols is None else len(symbols), tones, rx), complex)
        noise_power, times_s = np.zeros(rx), []
        for senders, sending in self._positions("tx"):
            part = None if symbols is None else symbols[..., senders] * sending
            for listeners, new in self._positions("rx"):
                reading = self._inner.exchange(part)
                rows, columns = listeners[new], senders[sending]
                response[:, rows[:, None], columns] = reading.response[:, new][..., sending]
                received[..., rows] += reading.symbols[..., new]
                noise_power[rows] += reading.noise_power[new]
                times_s.append(reading.time_s)
        return Reading(response, received, noise_power, float(np.mean(times_s)))

    def _positions(self, side: Side) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Step one side's switches, giving each channel's antenna and whether it is a new one."""
        switches = [switch for switch in self._switches if switch.spec.side == side]
        specs = [switch.spec for switch in switches]
        channels = getattr(self._layout, side) - sum(spec.ports - 1 for spec in specs)
        fans = antennas_by_channel(side, channels, specs)
        for step in itertools.count():
            new = np.array([step < len(fan) for fan in fans])
            if not new.any():
                return
            for switch in switches:
                if step < switch.spec.ports:
                    switch.select(step)
            yield np.array([fan[min(step, len(fan) - 1)] for fan in fans]), new
