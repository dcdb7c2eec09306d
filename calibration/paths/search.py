"""Choosing each next pattern from the readings so far, to find the strongest in few readings."""

import itertools
import math
from collections import deque

import numpy as np

from hil.calibration.paths.posterior import PathPosterior
from hil.calibration.paths.strongest import StrongestPath
from hil.calibration.paths.waves import Aperture, is_one_board, nominal_waves
from hil.common.layout import Codes, Layout
from hil.common.seeds import stream
from hil.common.threads import one_blas_thread
from hil.common.units import decibels

_MAX_BEAMS, _MAX_BEAM_SHARE = 48, 0.7  # wide beams, and their share of the readings
# How far a pattern strays from the best, in plain draws. Bolder ones tell more above the noise.
_BOLDNESS = (2.0, 1.4, 1.0, 0.7, 0.5, 0.35, 0.25, 0.17, 0.12)
_SURE = 3.5  # the expected response over the rms across it
_LITTLE_DB = 0.25  # the expected shortfall at which more readings would gain little
_RECENT = 8
_FEWEST_A_CELL = 0.4  # readings; with fewer, the posterior may not know how much it lacks
_MAX_READINGS = 1024
_CHEAP_READINGS = 150  # with more, several patterns are drawn from each update


def suits(layout: Layout) -> bool:
    """Whether `layout` is one board between one pair of antennas, as a few paths describe it."""
    return is_one_board(layout) and layout.tx == layout.rx == 1


class PathSearch:
    """Wide beams until the strongest path is found, and then patterns about the best so far.

    Args:
        layout: One that `suits`. Its antennas' positions are a hint, if it has any.
        readings: The most patterns that will be asked for.
        has_phase: Whether the responses have a true phase.
        seed: Fixes the patterns.
    """

    def __init__(self, layout: Layout, readings: int, has_phase: bool, seed: int) -> None:
        ((self._name, spec),) = layout.surfaces.items()
        self._aperture, self._has_phase = Aperture(spec, layout.wavelength_m), has_phase
        self._rng = stream(seed, "path search")
        nominal = None if (waves := nominal_waves(layout)) is None else waves[0, 0]
        self._strongest = StrongestPath(self._aperture, has_phase, nominal)
        self._beams = max(min(_MAX_BEAMS, round(_MAX_BEAM_SHARE * readings)), 1)
        self._posterior: PathPosterior | None = None
        self._values: list[np.ndarray] = []
        self._readings: list[complex] = []
        self._unit: np.ndarray | None = None  # the first response that was heard
        self._unused = 0  # readings since the last update
        self._turns = itertools.count()  # the chains take turns
        self._shortfalls_db: deque[float] = deque(maxlen=_RECENT)

    def next_pattern(self) -> Codes | None:
        """The surface's `[1, rows, cols]`, or None if more readings would gain little."""
        return None if self._enough() else self.informative_pattern()

    def informative_pattern(self) -> Codes:
        """A pattern to read, however little is left to gain. Several may be asked for at once."""
        with one_blas_thread():
            return self._codes(self._next_codes())

    def _next_codes(self) -> np.ndarray:
        if len(self._readings) < self._beams or self._unit is None:
            waves, statics = self._strongest.draw(self._rng)
            if not self._strongest.is_found(waves):
                self._posterior = None  # a path that seemed found may have failed its test
                return self._strongest.next_pattern(waves, statics, self._rng)
        chains = len(self._posterior.drawn_weights) if self._posterior else 1
        due = min(math.ceil((len(self._readings) / _CHEAP_READINGS) ** 2), chains)
        posterior = self._updated(sweeps=int(self._unused >= due))
        mean, drawn = posterior.weights, posterior.drawn_weights[next(self._turns) % chains]
        response = self._aperture.strongest(mean, posterior.static)[1]
        fields = (mean + np.outer(_BOLDNESS, drawn - mean)) * response.conjugate()
        patterns = self._aperture.matched(fields)
        if self._has_phase:
            return patterns[0]
        # A magnitude is only as good as a linear reading while its phase is sure.
        sums = self._aperture.values[patterns] @ posterior.drawn_weights.T + posterior.drawn_statics
        sums *= np.sign(sums.mean(1, keepdims=True)).conj()
        sure = sums.real.mean(1) > _SURE * np.sqrt(np.mean(sums.imag**2, 1))
        return patterns[sure.argmax() if sure.any() else -1]

    def record(self, codes: Codes, response: np.ndarray) -> None:
        """Take the reading of `codes`: complex `[tones, 1, 1]`, or magnitudes without phase."""
        if self._unit is None and response.any():
            self._unit = response / np.vdot(response, response).real
        reading: complex = 0.0
        if self._unit is not None and self._has_phase:  # the tones are added up in phase
            reading = complex(np.vdot(self._unit, response))
        elif self._unit is not None:
            reading = float(np.linalg.norm(self._unit) * np.linalg.norm(response))
        flat = codes[self._name].ravel()
        if len(self._readings) < self._beams or self._posterior is None:
            self._strongest.add(flat, reading)
        self._values.append(self._aperture.values[flat])
        self._readings.append(reading)
        self._unused += 1

    def best(self) -> Codes:
        """The pattern that is expected to be strongest. It need not have been read."""
        if self._unit is None:
            return self._codes(np.zeros(self._aperture.cells, np.uint8))
        with one_blas_thread():
            posterior = self._updated(sweeps=6)
        return self._codes(self._aperture.strongest(posterior.weights, posterior.static)[0])

    def _enough(self) -> bool:
        if self._unit is None:
            return len(self._readings) >= _MAX_BEAMS  # nothing is heard
        settled = len(self._shortfalls_db) == _RECENT and np.mean(self._shortfalls_db) < _LITTLE_DB
        fewest = _FEWEST_A_CELL * self._aperture.spec.control_count
        return len(self._readings) >= (fewest if settled else _MAX_READINGS)

    def _updated(self, sweeps: int) -> PathPosterior:
        if self._posterior is None:
            start = self._strongest.best(
                self._strongest.is_found(self._strongest.draw(self._rng)[0])
            )
            self._posterior = PathPosterior(self._aperture, self._has_phase, start, self._rng)
            self._shortfalls_db.clear()
            sweeps += 4
        if sweeps:
            self._posterior.update(np.array(self._values), np.array(self._readings), sweeps)
            self._shortfalls_db.append(self._shortfall_db(self._posterior))
            self._unused = 0
        return self._posterior

    def _shortfall_db(self, posterior: PathPosterior) -> float:
        """How far the present best pattern falls short of each draw's own, on average."""
        aperture, weights, statics = (
            self._aperture,
            posterior.drawn_weights,
            posterior.drawn_statics,
        )
        codes = aperture.strongest(posterior.weights, posterior.static)[0]
        reached = np.abs(statics + weights @ aperture.values[codes])
        possible = [abs(aperture.strongest(*one)[1]) for one in zip(weights, statics, strict=True)]
        return 2 * decibels(np.mean(possible) / reached.mean())

    def _codes(self, flat: np.ndarray) -> Codes:
        return {self._name: flat.reshape(self._aperture.spec.shape)}
