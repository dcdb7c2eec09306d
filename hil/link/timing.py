"""Choosing the same sample of the frame in every capture, whatever the surface does to the channel.

A capture starts at an unknown whole sample, and multipath moves the apparent arrival by a good part
of one. Rounding the arrival would now and then slip a sample, and tilt the phase across the tones.
"""

from functools import cache, lru_cache

import numpy as np
from scipy import fft, linalg

from hil.link.frame import PREAMBLE_PERIOD_BINS, PREAMBLE_SAMPLES, Frame
from hil.link.reading import Position

_SPREAD_SAMPLES = 0.12  # of the delay profile that is expected around the mean arrival
_MODES = 10
_LEARNING_CAPTURES = 200
_RAD_PER_SAMPLE = 2 * np.pi * PREAMBLE_PERIOD_BINS / PREAMBLE_SAMPLES
_RAD_BY_BIN = 2 * np.pi * fft.fftfreq(PREAMBLE_SAMPLES)
_SHIFTS = np.array([-1, 0, 1])
_SHIFTED = np.exp(1j * np.outer(_SHIFTS, _RAD_BY_BIN))[:, None]


class SampleClock:
    """The fraction of a sample in the arrival time, which a shared clock holds constant.

    Only the fraction can be measured, so it is taken within half a sample of `near`.
    """

    def __init__(self, arrival: float, near: float = 0.0) -> None:
        self.fraction = self._first = near + (arrival - near + 0.5) % 1 - 0.5
        self._turns = 0j
        self._captures = 0

    def start(self, frame: Frame, samples: np.ndarray, arrival: float) -> int:
        """Where in `samples` `[rx, n]` the frame that arrives near `arrival` starts."""
        nearest = round(arrival - self.fraction)
        channel = frame.preamble_channel(samples, nearest)
        trials = channel * np.exp(1j * self.fraction * _RAD_BY_BIN) * _SHIFTED
        start = nearest + int(_SHIFTS[_compactness(frame, trials).argmax()])
        if self._captures < _LEARNING_CAPTURES:
            # The mean over surface states, weighted by power, is steadier than any one of them.
            self._captures += 1
            power = np.vdot(channel, channel).real
            self._turns += power * np.exp(1j * _RAD_PER_SAMPLE * (arrival - start - self._first))
            self.fraction = self._first + float(np.angle(self._turns)) / _RAD_PER_SAMPLE
        return start


class SampleClocks:
    """One clock for each switch position, since each antenna has a cable of its own."""

    def __init__(self) -> None:
        self._clocks: dict[Position, SampleClock] = {}

    def at(self, position: Position, arrival: float) -> SampleClock:
        """The clock of `position`, which `arrival` sets if it is new."""
        if position not in self._clocks:
            self._clocks[position] = SampleClock(arrival, self._expected(position))
        return self._clocks[position]

    def _expected(self, position: Position) -> float:
        """A delay is one antenna's plus the other's. Keeping to that lets port gains undo both."""
        known = {place: clock.fraction for place, clock in self._clocks.items()}
        tx, rx = position
        for (other_tx, other_rx), corner in known.items():
            if (tx, other_rx) in known and (other_tx, rx) in known:
                return known[tx, other_rx] + known[other_tx, rx] - corner
        beside = (value for place, value in known.items() if place[0] == tx or place[1] == rx)
        return next(beside, next(iter(known.values()), 0.0))


def _compactness(frame: Frame, trials: np.ndarray) -> np.ndarray:
    """The Gaussian evidence `[trials]` that channels `[trials, rx, bins]` have delays near 0."""
    values, basis = _port_modes(frame)
    energy = (np.abs(trials @ basis) ** 2).sum(axis=1)
    total = np.vdot(trials[0], trials[0]).real
    unexplained = 1 - (energy / (values + 0.01)).sum(axis=1).max() / total
    return (energy / (values + max(8 * unexplained, 0.003))).sum(axis=1)


@lru_cache(maxsize=1)
def _port_modes(frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """The modes on each port's own bins: strengths `[tx * modes]`, shapes `[bins, tx * modes]`."""
    owned = _modes() * (frame.preamble_spectrum != 0)[..., None]
    values, vectors = np.linalg.eigh(owned.mT @ owned)
    return values.ravel(), np.concatenate(owned @ vectors, axis=1).astype(complex)


@cache
def _modes() -> np.ndarray:
    """The leading factors `[bins, modes]` of the covariance of a two-sided exponential profile."""
    frequency = fft.fftfreq(PREAMBLE_SAMPLES)
    covariance = 1 / (1 + (2 * np.pi * _SPREAD_SAMPLES * (frequency[:, None] - frequency)) ** 2)
    leading = PREAMBLE_SAMPLES - _MODES, PREAMBLE_SAMPLES - 1
    values, vectors = linalg.eigh(covariance, subset_by_index=leading)
    return vectors * np.sqrt(values.clip(0))
