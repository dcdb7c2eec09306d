"""A random sequence that is sent once, so that hearing it dates the samples around it."""

import numpy as np
from scipy import signal

MARKER_SAMPLES = 8192
_CHIP_SAMPLES = 2  # half the bandwidth, which passes a radio's filters
_LAG = 16  # beyond the echoes and the filters' memory
_THRESHOLD = 50.0  # white noise passes it with probability exp(-50) at each position


class Marker:
    """QPSK `samples` `[tx, n]` at each port's rms `levels` `[tx]`, different for every port.

    It is found by the phase step over a fixed lag, which a carrier offset turns but does not smear.
    """

    def __init__(self, levels: np.ndarray, rng: np.random.Generator) -> None:
        quadrants = rng.integers(4, size=(len(levels), MARKER_SAMPLES // _CHIP_SAMPLES))
        chips = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])[quadrants] / np.sqrt(2)
        self.samples = np.repeat(levels[:, None] * chips, _CHIP_SAMPLES, axis=1)
        steps = _steps(self.samples)
        self._template = (steps - steps.mean()) / steps.std()

    def find(self, samples: np.ndarray) -> int | None:
        """Where the whole marker starts in `samples` `[rx, n]`, if it is there."""
        if samples.shape[1] < MARKER_SAMPLES:
            return None
        steps = _steps(samples - samples.mean(axis=1, keepdims=True))
        steps -= steps.mean()  # a steady tone
        match = np.abs(signal.correlate(steps, self._template, "valid", "fft")) ** 2
        total = np.concatenate([[0], np.cumsum(np.abs(steps) ** 2)])
        size = len(self._template)
        # The floor keeps rounding errors in a noiseless silence from counting.
        energy = total[size:] - total[:-size] + 1e-12 * total[-1] + 1e-300
        best = int((match / energy).argmax())
        return best if match[best] > _THRESHOLD * energy[best] else None


def _steps(samples: np.ndarray) -> np.ndarray:
    return (samples[:, _LAG:] * samples[:, :-_LAG].conj()).sum(axis=0)
