"""Choosing the same sample of the frame in every capture, whatever the surface does to the channel.

A capture starts at an unknown whole sample, and multipath moves the apparent arrival by a good part
of one. Rounding the arrival would now and then slip a sample, and tilt the phase across the tones.
"""

from functools import cache

import numpy as np
from scipy import fft

from hil.link.frame import PREAMBLE_PERIOD_BINS, PREAMBLE_SAMPLES, Frame

_SPREAD_SAMPLES = 0.12  # of the delay profile that is expected around the mean arrival
_MODES = 10
_LEARNING_CAPTURES = 200
_RAD_PER_SAMPLE = 2 * np.pi * PREAMBLE_PERIOD_BINS / PREAMBLE_SAMPLES


class SampleClock:
    """The fraction of a sample in the arrival time, which a shared clock holds constant."""

    def __init__(self, arrival: float) -> None:
        self._fraction = (arrival + 0.5) % 1 - 0.5
        self._turns = 0j
        self._captures = 0

    def start(self, frame: Frame, samples: np.ndarray, arrival: float) -> int:
        """Where in `samples` `[rx, n]` the frame that arrives near `arrival` starts."""
        nearest = round(arrival - self._fraction)
        channel = frame.preamble_channel(samples, nearest)
        shifts = np.array([-1, 0, 1])
        cycles = np.outer(shifts + self._fraction, fft.fftfreq(PREAMBLE_SAMPLES))
        trials = channel * np.exp(2j * np.pi * cycles)[:, None]
        start = nearest + int(shifts[_compactness(frame, trials).argmax()])
        if self._captures < _LEARNING_CAPTURES:
            # The mean over surface states, weighted by power, is steadier than any one of them.
            self._captures += 1
            power = np.vdot(channel, channel).real
            self._turns += power * np.exp(1j * _RAD_PER_SAMPLE * (arrival - start))
            self._fraction = float(np.angle(self._turns)) / _RAD_PER_SAMPLE
        return start


def _compactness(frame: Frame, trials: np.ndarray) -> np.ndarray:
    """The Gaussian evidence `[trials]` that channels `[trials, rx, bins]` have delays near 0."""
    modes = _modes()
    owned = (frame.preamble_spectrum != 0).astype(float)
    gram = (modes.T * owned[:, None]) @ modes
    projected = (trials[..., None, :] * owned) @ modes
    values, vectors = np.linalg.eigh(gram)
    energy = (np.abs(np.einsum("srxm,xmk->srxk", projected, vectors)) ** 2).sum(axis=1)
    total = np.vdot(trials[0], trials[0]).real
    unexplained = 1 - (energy / (values + 0.01)).sum(axis=(1, 2)).max() / total
    return (energy / (values + max(8 * unexplained, 0.003))).sum(axis=(1, 2))


@cache
def _modes() -> np.ndarray:
    """The leading factors `[bins, modes]` of the covariance of a two-sided exponential profile."""
    frequency = fft.fftfreq(PREAMBLE_SAMPLES)
    covariance = 1 / (1 + (2 * np.pi * _SPREAD_SAMPLES * (frequency[:, None] - frequency)) ** 2)
    values, vectors = np.linalg.eigh(covariance)
    return vectors[:, -_MODES:] * np.sqrt(values[-_MODES:].clip(0))
