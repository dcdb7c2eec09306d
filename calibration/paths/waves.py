"""The waves that one path lays over a board's cells, and the patterns that match them.

A path from the transmitter over the board to the receiver gives each cell a weight whose phase is a
tilt (the two directions) plus a chirp (the curvature of near-field wavefronts).
"""

import math
from functools import cached_property

import numpy as np
from scipy import fft

from hil.common.geometry import SurfaceSpec
from hil.common.layout import Layout

_CELLS = (32, 10_000)  # a smaller board resolves no paths, and a larger one takes too long
_CHIRP_STEP_RAD = 1.6  # at the board's corner
_MAX_CHIRPS = 12
_FORESHORTENING = (1.0, 0.5)  # of the chirp along a row, since antennas stand off to the side
_ANGLES = 256  # at which the best code is tabulated
_COMMON_PHASES = 32


def is_one_board(layout: Layout) -> bool:
    """Whether `layout` has one single-layer surface, of a size that a few paths describe."""
    spec, *others = layout.surfaces.values()
    return not others and spec.layers == 1 and _CELLS[0] <= spec.cells <= _CELLS[1]


def nominal_waves(layout: Layout) -> np.ndarray | None:
    """Each cell's phase factor `[rx, tx, cells]` in sight of the antennas, if they are placed."""
    (spec,), antennas = layout.surfaces.values(), layout.antennas
    if not (antennas.rx_m and antennas.tx_m):
        return None
    out_m, in_m = (
        np.linalg.norm(spec.positions_m()[0] - np.array(ends_m)[:, None], axis=-1)
        for ends_m in (antennas.rx_m, antennas.tx_m)
    )
    return np.exp(-2j * np.pi * (out_m[:, None] + in_m) / layout.wavelength_m)


class Aperture:
    """One single-layer surface. Fields and patterns are flat here: `[..., cells]`, row by row."""

    def __init__(self, spec: SurfaceSpec, wavelength_m: float) -> None:
        self.spec, self.cells = spec, spec.cells
        table = np.array(spec.table) - np.mean(spec.table)  # the mean is part of the static term
        self.table_rms = float(np.sqrt(np.mean(np.abs(table) ** 2)))
        self.values = table / self.table_rms
        turns = np.exp(2j * np.pi * np.arange(_ANGLES) / _ANGLES)
        self._best_code = (turns[:, None] * self.values).real.argmax(1).astype(np.uint8)
        self._index = np.indices((spec.rows, spec.cols)).reshape(2, -1)
        offsets_m = (self._index.T - self._index.mean(1)) * spec.pitch_m
        radius_m = max(float(np.linalg.norm(offsets_m, axis=1).max()), 1e-9)
        down, along = (offsets_m / radius_m).T
        self._squares = np.stack([down**2, along**2])
        # Orthonormal terms of a smooth phase or taper `[terms, cells]`: 1, tilts, then chirps.
        terms = np.stack([np.ones(self.cells), down, along, down**2, along**2, down * along])
        basis, triangle = np.linalg.qr(terms.T)
        self.terms = basis.T[np.abs(np.diag(triangle)) > 1e-9] * math.sqrt(self.cells)
        # Both antennas may come as close as the board is wide.
        self._max_chirp_rad = np.pi * radius_m / wavelength_m

    @cached_property
    def chirps(self) -> np.ndarray:
        """Phases `[chirps, cells]` in radians, from the far field to the nearest antennas."""
        count = min(math.ceil(self._max_chirp_rad / _CHIRP_STEP_RAD), _MAX_CHIRPS)
        corner_rad = np.linspace(0, self._max_chirp_rad, count + 1)
        shapes = [np.array([1.0, share]) @ self._squares for share in _FORESHORTENING]
        return -np.array([0 * shapes[0], *(c * shape for c in corner_rad[1:] for shape in shapes)])

    def chirp_of(self, phase_rad: np.ndarray) -> np.ndarray:
        """What is left of a smooth phase `[cells]` without its tilt."""
        plane = np.vstack([np.ones(self.cells), self._index]).T
        return phase_rad - plane @ np.linalg.lstsq(plane, phase_rad)[0]

    def matched(self, field: np.ndarray) -> np.ndarray:
        """The codes `[..., cells]` that make the real part of `sum(field * value)` largest."""
        if self.spec.tied is not None:
            controls = self.spec.controls.ravel()
            summed = np.zeros((*field.shape[:-1], self.spec.control_count), complex)
            np.add.at(summed.T, controls, field.T)
            field = summed[..., controls]
        return self._best_code[np.rint(np.angle(field) * _ANGLES / (2 * np.pi)).astype(int)]

    def strongest(self, weights: np.ndarray, static: complex) -> tuple[np.ndarray, complex]:
        """The codes `[cells]` with the largest `|static + sum(weights * value)|`, and that sum."""
        turns = np.exp(-2j * np.pi * np.arange(_COMMON_PHASES) / _COMMON_PHASES)
        sums = static + self.values[self.matched(turns[:, None] * weights)] @ weights
        codes = self.matched(weights * sums[np.abs(sums).argmax()].conj())
        return codes, static + self.values[codes] @ weights


class Waves:
    """Every tilt on a grid, under each of `chirps` `[chirps, cells]`. Waves are numbered flat."""

    def __init__(self, aperture: Aperture, chirps: np.ndarray, oversampling: int) -> None:
        self._shape = aperture.spec.rows, aperture.spec.cols
        self._grid = tuple(oversampling * side if side > 1 else 1 for side in self._shape)
        self._chirps_rad = chirps
        self._chirps = np.exp(1j * chirps).astype(np.complex64).reshape(-1, *self._shape)
        self.count = len(chirps) * math.prod(self._grid)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """`sum(values * wave)` `[..., waves]` for complex `values` `[..., cells]`."""
        lead = values.shape[:-1]
        field = values.astype(np.complex64).reshape(*lead, 1, *self._shape) * self._chirps
        field = fft.fft(field, self._grid[0], axis=-2)
        return fft.fft(field, self._grid[1], axis=-1).reshape(*lead, -1)

    def phases(self, numbers: np.ndarray) -> np.ndarray:
        """The phases `[..., cells]` of the waves with these `numbers` `[...]`, unwrapped."""
        chirp, *tilts = np.unravel_index(numbers, (len(self._chirps), *self._grid))
        cycles = np.stack(tilts, -1) / self._grid
        return self._chirps_rad[chirp] - 2 * np.pi * cycles @ np.indices(self._shape).reshape(2, -1)
