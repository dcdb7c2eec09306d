"""Choosing each next pattern from the readings so far, to find the strongest in few readings."""

import math
from collections import deque

import numpy as np

from hil.calibration.paths.posterior import PathPosterior
from hil.calibration.paths.strongest import StrongestPath
from hil.calibration.paths.waves import Aperture
from hil.common.layout import Codes, Layout
from hil.common.seeds import stream
from hil.common.threads import one_blas_thread
from hil.common.units import decibels

CELLS = (32, 10_000)  # the boards that it suits
_FIRST_BEAMS = 6
_MAX_BEAMS, _MAX_BEAM_SHARE = 48, 0.7  # wide beams, and their share of the readings
_FOUND = 0.45  # the agreement of the strongest path's draws
_BOLDNESS = 2.5  # patterns further from the best than a plain draw tell more above the noise
_LITTLE_DB = 0.25  # the expected shortfall at which more readings would gain little
_RECENT = 8
_MAX_EQUATIONS = 2048
_CHEAP_EQUATIONS = 200  # with more, several patterns are drawn from each update


def suits(layout: Layout) -> bool:
    """Whether `layout` is one board between one pair of antennas, as a few paths describe it."""
    spec, *others = layout.surfaces.values()
    alone = not others and spec.layers == layout.tx == layout.rx == 1
    return alone and CELLS[0] <= spec.cells <= CELLS[1]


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
        self._strongest = StrongestPath(self._aperture, has_phase, _nominal_wave(layout))
        self._beams = max(min(_MAX_BEAMS, round(_MAX_BEAM_SHARE * readings)), 1)
        self._posterior: PathPosterior | None = None
        self._values: list[np.ndarray] = []
        self._readings: list[complex] = []
        self._unit: np.ndarray | None = None  # the first response that was heard
        self._unused = 0  # readings since the last update
        self._shortfalls_db: deque[float] = deque(maxlen=_RECENT)

    def next_pattern(self) -> Codes | None:
        """The surface's `[1, rows, cols]`, or None if more readings would gain little."""
        with one_blas_thread():
            return None if self._enough() else self._codes(self.informative_pattern())

    def informative_pattern(self) -> np.ndarray:
        """The codes `[cells]` to read next, however little is left to gain."""
        if len(self._readings) < self._beams or self._unit is None:
            waves, statics = self._strongest.draw(self._rng)
            if len(self._readings) < _FIRST_BEAMS or self._strongest.agreement(waves) < _FOUND:
                self._posterior = None  # a path that seemed found may have failed its test
                return self._strongest.next_pattern(waves, statics, self._rng)
        chains = len(self._posterior.drawn_weights) if self._posterior else 1
        due = min(math.ceil((self._equations / _CHEAP_EQUATIONS) ** 2), chains)
        posterior = self._updated(sweeps=int(self._unused >= due))
        mean, drawn = posterior.weights, posterior.drawn_weights[len(self._readings) % chains]
        response = self._aperture.strongest(mean, posterior.static)[1]
        return self._aperture.matched((mean + _BOLDNESS * (drawn - mean)) * response.conjugate())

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

    @property
    def _equations(self) -> int:
        return len(self._readings) * (2 if self._has_phase else 1)

    def _enough(self) -> bool:
        if self._unit is None:
            return len(self._readings) >= _MAX_BEAMS  # nothing is heard
        settled = len(self._shortfalls_db) == _RECENT and np.mean(self._shortfalls_db) < _LITTLE_DB
        return settled or self._equations >= _MAX_EQUATIONS

    def _updated(self, sweeps: int) -> PathPosterior:
        if self._posterior is None:
            start = self._strongest.best()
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


def _nominal_wave(layout: Layout) -> np.ndarray | None:
    """Each cell's phase factor `[cells]` on the line of sight between the stated antennas."""
    (spec,), ends_m = layout.surfaces.values(), [*layout.antennas.tx_m, *layout.antennas.rx_m]
    if len(ends_m) != 2:
        return None
    path_m = np.linalg.norm(spec.positions_m()[0] - np.array(ends_m)[:, None], axis=-1).sum(0)
    return np.exp(-2j * np.pi * path_m / layout.wavelength_m)
