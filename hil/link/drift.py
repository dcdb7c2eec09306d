"""The gain that a bench's reference state shows over time, and how often it needs measuring."""

import cmath
import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hil.link.reading import Reading

_TOLERANCE = 5e-5  # relative power (-43 dB) that drift may leave in a reading between two marks
_SAFE_TURN_RAD = 0.5
_JUMP = 0.1  # in nepers and radians; a smaller surprise is let pass
_JUMP_SIGMAS = 5
_TRUSTED_AFTER = 4  # estimates
_MEMORY = 16
_SURPRISE = 0.03  # in nepers and radians
_SURPRISE_OVER_MEDIAN = 100  # in power
_MEDIAN_OVER_MEAN = 0.455  # of a squared Gaussian


@dataclass(frozen=True)
class Mark:
    """The reference state's gain at one time, relative to when the session began."""

    time_s: float
    gain: complex


def without_drift(
    readings: Sequence[Reading | None], before: Mark, after: Mark
) -> list[Reading | None]:
    """`readings`, taken between two marks, with the gain divided out. A None stays None."""
    if not (heard := [reading for reading in readings if reading]):
        return list(readings)
    span_s = after.time_s - before.time_s
    since_s = np.array([reading.time_s for reading in heard]) - before.time_s
    shares = since_s / span_s if span_s else 0 * since_s
    drifts = complex(before.gain) * complex(after.gain / before.gain) ** shares
    responses = np.array([reading.response for reading in heard]) / drifts[:, None, None, None]
    noises = np.array([reading.noise_power for reading in heard]) / np.abs(drifts[:, None]) ** 2
    steadied = (
        Reading(
            response, r.symbols / drift if len(r.symbols) else r.symbols, noise, r.time_s, drift
        )
        for r, response, noise, drift in zip(heard, responses, noises, drifts, strict=True)
    )
    return [reading and next(steadied) for reading in readings]


class Wander:
    """How far the gain strays from a steady course, learned from successive pairs of marks.

    It is taken for a random walk. The marks' noise counts as walk, which errs towards more marks.
    """

    def __init__(self) -> None:
        self._variance_per_s = 0.0
        self._estimates = 0
        self._last: tuple[complex, float] | None = None  # the log gain's slope, and over how long
        self._recent: deque[float] = deque(maxlen=2 * _MEMORY)  # of variance per second
        self._strays: deque[float] = deque(maxlen=2 * _MEMORY)
        self.surprises = 0  # steps of the gain, even those too small to spoil an interval

    def add(self, before: Mark, after: Mark) -> bool:
        """Learn from one more interval. False if the gain jumped in it."""
        span_s = max(after.time_s - before.time_s, 1e-9)
        slope = cmath.log(after.gain / before.gain) / span_s
        last, self._last = self._last, (slope, span_s)
        if last is None:
            return True
        bend = abs(slope - last[0])
        variance_per_s = bend**2 / (1 / span_s + 1 / last[1])
        if bend * span_s > _SURPRISE and len(self._recent) >= _TRUSTED_AFTER:
            usual = statistics.median(self._recent)
            self.surprises += variance_per_s > _SURPRISE_OVER_MEDIAN * usual
        self._recent.append(variance_per_s)
        self._strays.append(variance_per_s * max(span_s, last[1]) / 6)
        if (
            self._estimates >= _TRUSTED_AFTER
            and bend * span_s > _JUMP
            and variance_per_s > _JUMP_SIGMAS**2 * self._variance_per_s
        ):
            self._last, self._estimates = None, 0  # and learn anew, from closely spaced marks
            return False
        self._estimates += 1
        weight = 1 / min(self._estimates, _MEMORY)
        self._variance_per_s += weight * (variance_per_s - self._variance_per_s)
        return True

    @property
    def stray(self) -> float:
        """The relative error power that the gain usually leaves in a reading, jumps aside."""
        return statistics.median_low(self._strays or [0.0]) / _MEDIAN_OVER_MEAN

    @property
    def span_s(self) -> float:
        """How far apart marks may be; 0 until that is known."""
        if self._last is None or self._estimates < _TRUSTED_AFTER:
            return 0.0
        # Pinned at both ends, a walk keeps a sixth of its variance on average.
        haste = max(self._variance_per_s / (6 * _TOLERANCE), abs(self._last[0]) / _SAFE_TURN_RAD)
        return 1 / haste if haste else math.inf
