"""The coarse search for the mount and the geometry.

From one position, the board is seen through a phase slope along its rows, one down its columns,
and a curvature. One FFT gives every pattern's array factor at all slopes, and a regression in
closed form says how well each explains that position's readings, whatever the gain and the static
field there. A geometry then costs one look-up for each position.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.fft import ifft2

from hil.calibration.positions.field import state_modes
from hil.calibration.positions.geometry import ORDERS, Geometry, Mount, Scene, arranged, directions
from hil.calibration.positions.sweep import Sweep
from hil.common.geometry import SurfaceSpec

_POSITIONS, _PATTERNS = 96, 48
_SLOPES_A_CELL, _MAX_SLOPES = 4, 160
_CORNER_PHASES_RAD = (0.5, 1.8, 3.2, 5.0)  # how far the wave at a corner lags that at the centre
_FIRST_DRAWS, _KEPT, _DRAWS_EACH = 3000, 8, 40
_STEPS = (0.08, 0.04, 0.02, 0.01, 0.005)  # of each round's draws, in shares of each range
_MIN_MOUNTS = 8
_PITCH_RANGE = (0.3, 1.5)  # over half a wavelength, if the pitch is not known


@dataclass
class _Lead:
    mount: Mount
    draws: np.ndarray  # [n, unknowns], each from 0 to 1; the best first once scored
    score: float = 0.0
    curvature: int = 0


class Search:
    """Looks for the scenes that explain `sweep`, of a surface `spec`, with `moving` in motion."""

    def __init__(
        self,
        sweep: Sweep,
        spec: SurfaceSpec,
        wavelength_m: float,
        moving: str,
        pitch_known: bool,
        rng: np.random.Generator,
    ) -> None:
        self._spec, self._wavelength_m, self._moving, self._rng = spec, wavelength_m, moving, rng
        self._varies = np.ptp(sweep.positions, axis=0) > 0
        self._ranges = _ranges(sweep.positions, moving, pitch_known)
        sweep = sweep.patterns(np.argsort(-sweep.seen.sum(0), kind="stable")[:_PATTERNS])
        self._sweep = sweep.rows(sweep.telling(_POSITIONS, rng))
        self._tables: dict[str, np.ndarray] = {}
        self.same_orders: dict[str, list[str]] = {}  # those that these patterns cannot tell apart
        firsts: dict[object, str] = {}
        for order in ORDERS:
            numbers, pitch_m = arranged(spec, order)
            key = (numbers.shape, pitch_m, self._sweep.codes[:, numbers].tobytes())
            if (first := firsts.setdefault(key, order)) == order:
                self._tables[order], self.same_orders[order] = self._table(order), []
            else:
                self.same_orders[first].append(order)

    def best(self, count: int) -> list[Scene]:
        """The best geometry of each of the `count` best mounts."""
        turns, tilts = ((1, -1) if varies else (1,) for varies in self._varies)
        nestings = (True, False) if self._varies.all() else (bool(self._varies[0]),)
        draws = self._rng.random((_FIRST_DRAWS, len(self._ranges)))
        leads = [
            _Lead(Mount(self._moving, *choices), draws)
            for choices in product(self._tables, turns, tilts, nestings)
        ]
        for step in (*_STEPS, 0.0):
            for lead in leads:
                self._advance(lead, step)
            leads.sort(key=lambda lead: -lead.score)
            if step < _STEPS[0]:
                del leads[max(_MIN_MOUNTS, count, len(leads) // 2) :]
        return [self._scene(lead) for lead in leads[:count]]

    def _advance(self, lead: _Lead, step: float) -> None:
        """Keep the best of the draws, and draw again around them."""
        scores = self._scores(lead.mount, self._geometry(lead.draws.T[..., None].astype("f4")))
        best = np.argsort(-scores.max(1))[:_KEPT]
        lead.score, lead.curvature = float(scores[best[0]].max()), int(scores[best[0]].argmax())
        parents = lead.draws[best].repeat(_DRAWS_EACH, axis=0)
        # Some unknowns are far sharper than others, so the steps are of mixed sizes.
        moves = (
            step * self._rng.standard_normal(parents.shape) * self._rng.random(parents.shape) * 2
        )
        lead.draws = np.vstack([lead.draws[best], (parents + moves).clip(0, 1)])

    def _geometry(self, shares: np.ndarray) -> Geometry:
        values = {
            name: low + (high - low) * share
            for (name, (low, high)), share in zip(self._ranges.items(), shares, strict=True)
        }
        return Geometry(**values, second_elevation=values["first_elevation"])

    def _scores(self, mount: Mount, geometry: Geometry) -> np.ndarray:
        """`[geometries, curvatures]`."""
        table = self._tables[mount.order]
        count, rows, cols, curvatures = table.shape
        first, second = directions(mount, geometry, self._sweep.positions.astype("f4"))
        row_m, column_m = arranged(self._spec, mount.order)[1]
        down = -rows * row_m / self._wavelength_m * np.exp(geometry.log_row_pitch)
        across = cols * column_m / self._wavelength_m * np.exp(geometry.log_column_pitch)
        row = np.rint((first[2] + second[2]) * down).astype(np.int32) % rows
        col = np.rint((first[1] + second[1]) * across).astype(np.int32) % cols
        index = (np.arange(count, dtype=np.int32) * rows + row) * cols + col
        in_front = ((first[0] > 0) & (second[0] > 0)).astype("f4")
        return (in_front[:, None] @ table.reshape(-1, curvatures).take(index, axis=0))[:, 0]

    def _table(self, order: str) -> np.ndarray:
        """What each slope explains, `[positions, row slopes, column slopes, curvatures]`."""
        numbers, pitch_m = arranged(self._spec, order)
        sweep, shape = self._sweep, numbers.shape
        slopes = [max(side, min(_SLOPES_A_CELL * side, _MAX_SLOPES)) for side in shape]
        places = np.indices(shape) - (np.array(shape)[:, None, None] - 1) / 2
        radius_m2 = np.tensordot(np.square(pitch_m), places**2, 1)
        states = state_modes(self._spec)[sweep.codes[:, numbers], 0]
        states = states - states.mean(0)
        readings = sweep.centred(sweep.values if sweep.has_phase else sweep.values**2)
        readings = readings / np.linalg.norm(readings, axis=1, keepdims=True).clip(1e-30)
        layers = []
        for corner_rad in _CORNER_PHASES_RAD:
            bowl = np.exp(-1j * corner_rad * radius_m2 / max(radius_m2.max(), 1e-12))
            factors = ifft2(states * bowl.astype("c8"), slopes, norm="forward")
            layers.append(_explained(readings, factors.reshape(len(states), -1)))
        table = np.stack(layers, axis=-1)
        table -= table.mean(
            (1, 2), keepdims=True
        )  # so a position behind the board counts as chance
        return table.reshape(len(table), *slopes, len(layers))

    def _scene(self, lead: _Lead) -> Scene:
        scene = Scene(self._spec, self._wavelength_m, lead.mount, self._geometry(lead.draws[0]))
        corner_m2 = np.sum((scene.pitch_m * (np.array(scene.numbers.shape) - 1) / 2) ** 2)
        lag_m = _CORNER_PHASES_RAD[lead.curvature] * self._wavelength_m / (2 * np.pi)
        log_m = np.log(max(corner_m2 / lag_m, 3 * np.sqrt(corner_m2), self._wavelength_m))
        # Equal distances would be a saddle that no step leaves.
        placed = scene.geometry._replace(
            log_first_distance=log_m - 0.05, log_second_distance=log_m + 0.05
        )
        return replace(scene, geometry=placed)


def _ranges(
    positions: np.ndarray, moving: str, pitch_known: bool
) -> dict[str, tuple[float, float]]:
    (low_azimuth, low_elevation), (high_azimuth, high_elevation) = (
        positions.min(0),
        positions.max(0),
    )
    turns = moving == "surface"
    degrees = {
        "azimuth_zero": (low_azimuth - 40, high_azimuth + 40),
        "elevation_zero": (low_elevation - 15, high_elevation + 15),
        "first_azimuth": (3, 70 if pitch_known else 45) if turns else (-75, 75),
        "first_elevation": (-15, 15) if turns else (-45, 45),
    }
    ranges = {name: tuple(np.deg2rad(ends).tolist()) for name, ends in degrees.items()}
    if not pitch_known:
        stretch = tuple(np.log(_PITCH_RANGE).tolist())
        ranges |= {"log_row_pitch": stretch, "log_column_pitch": stretch}
    return ranges


def _explained(readings: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The share `[positions, slopes]` of `readings` that `factors` `[patterns, slopes]` explain.

    A power `|s + g f|^2` is linear in the real part of `f`, its imaginary part and `|f|^2`.
    """
    size = np.linalg.norm(factors, axis=0).clip(1e-6)
    if np.iscomplexobj(readings):
        return np.abs(readings.astype("c8") @ (factors / size).conj()) ** 2
    factors = factors / size
    basis: list[np.ndarray] = []
    for regressor in (factors.real, factors.imag, np.abs(factors) ** 2):
        rest = regressor - regressor.mean(0)
        for unit in basis:
            rest = rest - unit * (unit * rest).sum(0)
        basis.append(rest / np.sqrt((rest**2).sum(0) + 1e-4))
    real, imaginary, square = (readings.astype("f4") @ unit for unit in basis)
    return real**2 + imaginary**2 + square.clip(0) ** 2
