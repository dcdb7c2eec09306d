"""Levenberg-Marquardt steps on the scene and the weights.

Each position also has a free static field, the background: whatever the mount, the board's rim and
the room add there. It touches that position's readings alone, so it is solved for in 2 by 2 blocks
and projected out of every step.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from hil.calibration.positions.field import Field, weight_sizes
from hil.calibration.positions.geometry import Geometry, Scene
from hil.calibration.positions.sweep import Sweep

_NUDGE = 3e-4  # of each geometric unknown, for its derivative
_OUTLIER_SIGMAS = 3.0
_LEAST_SIGMA = 1e-3
_VALUES_AT_ONCE = 2**20
_PHASES = np.exp(2j * np.pi * np.arange(16) / 16)
_OFFSET_WAVELENGTHS = (np.arange(-36, 37) / 6, *[np.arange(-15, 16) / 6] * 2)


@dataclass(frozen=True)
class Estimate:
    """A scene and its weights, on the scale of a sweep's values.

    Attributes:
        floor: The noise floor's magnitude, for readings of power.
        background: Complex `[positions]`.
        expected: The background that the other positions suggest, complex `[positions]`.
    """

    scene: Scene
    weights: dict[str, np.ndarray]
    floor: float
    background: np.ndarray
    expected: np.ndarray

    def field(self, sweep: Sweep) -> np.ndarray:
        """`[positions, patterns]`, without the background."""
        return Field(self.scene, sweep.positions, sweep.codes, self.weights).total()

    def error(self, sweep: Sweep) -> float:
        """The mean square of the residuals."""
        misfit = residuals(sweep, self.field(sweep) + self.background[:, None], self.floor)
        return float((misfit**2).sum() / sweep.seen.sum())

    def rows(self, chosen: np.ndarray) -> "Estimate":
        return replace(self, background=self.background[chosen], expected=self.expected[chosen])


@dataclass(frozen=True)
class Prior:
    """Which unknowns may move, and how far each is expected to lie from its usual value.

    Attributes:
        geometry: The usual value and the rms, by field of `Geometry`.
        weights: The rms by part of the field, over the size of the cells' response.
    """

    geometry: Mapping[str, tuple[float, float]]
    weights: Mapping[str, float | np.ndarray]


def residuals(sweep: Sweep, field: np.ndarray, floor: float) -> np.ndarray:
    """Real `[positions, patterns, 1 or 2]`: relative errors above the knee, absolute ones below."""
    if sweep.has_phase:
        misfit = (field - sweep.values) * sweep.seen / (np.abs(sweep.values) + sweep.knee)
        return np.stack([misfit.real, misfit.imag], axis=-1)
    level = np.hypot(np.abs(field), floor)
    return (np.log((level + sweep.knee) / (sweep.values + sweep.knee)) * sweep.seen)[..., None]


def _slopes(sweep: Sweep, field: np.ndarray, floor: float) -> np.ndarray:
    """A change `d` of the field moves the residuals by the real part of `d` times this."""
    if sweep.has_phase:
        return (sweep.seen / (np.abs(sweep.values) + sweep.knee))[..., None] * np.array([1, -1j])
    level = np.hypot(np.abs(field), floor)
    return (sweep.seen * field.conj() / (level * (level + sweep.knee)))[..., None]


def first_estimate(scene: Scene, sweep: Sweep) -> Estimate:
    """The gain and the backgrounds that suit a scene from the search."""
    weights = {part: np.zeros(size, complex) for part, size in weight_sizes(scene.spec).items()}
    weights["states"][0] = 1
    floor = 0.0 if sweep.has_phase else 0.1 * sweep.knee
    if sweep.has_phase:
        scene = _with_offset(scene, sweep, weights)
    field = Field(scene, sweep.positions, sweep.codes, weights).total()
    varying = sweep.centred(field)
    power = max(float(np.vdot(varying, varying).real), 1e-30)
    if sweep.has_phase:
        gains = [np.vdot(varying, sweep.values) / power]
    else:
        gains = list(np.sqrt((sweep.values**2).sum() / power) * 0.7 ** np.arange(9))
    tried = [_likely_backgrounds(sweep, gain * field, floor) for gain in gains]
    best = int(np.argmin([errors.min(0).sum() for _, errors in tried]))
    options, errors = tried[best]
    weights["states"][0] = gains[best]
    background = np.take_along_axis(options, errors.argmin(0)[None], axis=0)[0]
    return Estimate(scene, weights, floor, background, np.zeros_like(background))


def _with_offset(scene: Scene, sweep: Sweep, weights: dict[str, np.ndarray]) -> Scene:
    """The board's offset from the pivot, from how the phase turns between positions."""
    varying = sweep.centred(Field(scene, sweep.positions, sweep.codes, weights).total())
    overlap = (varying.conj() * sweep.values).sum(1)
    first, second = scene.bearings(sweep.positions)
    slope = second + first * (scene.mount.moving == "surface")
    normal, along, up = (
        np.exp(-2j * np.pi * np.outer(offsets, cosines))
        for offsets, cosines in zip(_OFFSET_WAVELENGTHS, slope.T, strict=True)
    )
    match = np.abs((normal * overlap)[:, None] * along @ up.T)
    grid = np.array(np.meshgrid(*_OFFSET_WAVELENGTHS, indexing="ij"))
    best = (match * (1 - 0.005 * np.linalg.norm(grid, axis=0))).argmax()  # the least, in a tie
    x, y, z = grid.reshape(3, -1)[:, best]
    placed = scene.geometry._replace(offset_normal=x, offset_along=y, offset_up=z)
    return replace(scene, geometry=placed)


def _likely_backgrounds(
    sweep: Sweep, field: np.ndarray, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Backgrounds `[options, positions]` that give the right mean reading, and their errors."""
    if sweep.has_phase:
        options = sweep.mean(sweep.values - field).T
    else:
        rest = sweep.mean(sweep.values**2 - np.abs(sweep.centred(field)) ** 2) - floor**2
        options = (np.sqrt(rest.clip(0)) * _PHASES - sweep.mean(field)).T
    errors = [residuals(sweep, field + option[:, None], floor) ** 2 for option in options]
    return options, np.sum(errors, axis=(2, 3))


class Descent:
    """Improves `start` on `sweep`. The noise and the backgrounds' spread are taken from it."""

    def __init__(self, start: Estimate, sweep: Sweep, prior: Prior) -> None:
        self.estimate, self._sweep = start, sweep
        self._names, self._parts = list(prior.geometry), list(prior.weights)
        self._field = start.field(sweep)
        gain = max(abs(start.weights["states"][0]), 1e-6)
        rms = [np.array([spread for _, spread in prior.geometry.values()])]
        for part, spread in prior.weights.items():
            rms.append(np.broadcast_to(gain * spread, start.weights[part].shape).repeat(2))
        self._rms = np.concatenate([*rms, [3.0]])  # the last unknown is the floor's logarithm
        self._usual = np.zeros(len(self._rms))
        self._usual[: len(self._names)] = [usual for usual, _ in prior.geometry.values()]
        self._usual[-1] = np.log(0.1 * sweep.knee)
        self._damping = 1e-3
        self._rescale()

    def run(self, steps: int, tolerance: float = 2e-3) -> Estimate:
        """Take up to `steps` steps, until one gains less than `tolerance` for each reading."""
        for step in range(steps):
            if step % 3 == 0:
                self.restart_backgrounds()
            if self._step() < tolerance * self._sweep.seen.sum():
                break
            self._rescale()
        return self.restart_backgrounds()

    def restart_backgrounds(self) -> Estimate:
        """Let each position's background leave a local minimum, which powers alone do have."""
        now, field = self.estimate, self._field
        options, errors = _likely_backgrounds(self._sweep, field, now.floor)
        errors = errors / self._sigma**2 + np.abs(options - now.expected) ** 2 / self._spread**2
        likeliest = np.take_along_axis(options, errors.argmin(0)[None], axis=0)[0]
        starts = (now.background, now.expected, likeliest)
        settled = [self._settled(replace(now, background=start), field, 3) for start in starts]
        backgrounds, costs = map(np.array, zip(*settled, strict=True))
        best = np.take_along_axis(backgrounds, costs.argmin(0)[None], axis=0)[0]
        self.estimate = replace(now, background=best)
        return self.estimate

    def _rescale(self) -> None:
        now, sweep = self.estimate, self._sweep
        misfit = residuals(sweep, self._field + now.background[:, None], now.floor)[sweep.seen]
        # Between the median and the rms, since the errors are larger on the lobes.
        self._sigma = max(float(np.quantile(np.abs(misfit), 0.8)) / 1.28, _LEAST_SIGMA)
        scatter = np.sqrt(np.mean(np.abs(now.background - now.expected) ** 2) / 2)
        self._spread = max(float(scatter), self._sigma * sweep.knee / 2)

    def _costs(self, estimate: Estimate, field: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Twice the negative log posterior of each position, under Cauchy-tailed errors."""
        misfit = residuals(self._sweep, field + background[:, None], estimate.floor) / self._sigma
        robust = _OUTLIER_SIGMAS**2 * np.log1p((misfit**2).sum(-1) / _OUTLIER_SIGMAS**2)
        return robust.sum(1) + np.abs(background - estimate.expected) ** 2 / self._spread**2

    def _linearised(
        self, field: np.ndarray, floor: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Weighted residuals and slopes, and the backgrounds' Jacobian and inverse Hessians."""
        misfit = residuals(self._sweep, field, floor) / self._sigma
        trust = (1 + (misfit**2).sum(-1, keepdims=True) / _OUTLIER_SIGMAS**2) ** -0.5
        slopes = _slopes(self._sweep, field, floor) * trust / self._sigma
        own = np.stack([slopes.real, -slopes.imag], axis=-1).reshape(len(field), -1, 2)
        inverse = np.linalg.inv(own.mT @ own + np.eye(2) / self._spread**2)
        return (misfit * trust).reshape(len(field), -1, 1), slopes, own, inverse

    def _settled(
        self, estimate: Estimate, field: np.ndarray, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The backgrounds after Gauss-Newton steps of their own, and each position's cost."""
        background = estimate.background
        costs, reach = self._costs(estimate, field, background), np.ones(len(field))
        for _ in range(steps):
            misfit, _, own, inverse = self._linearised(field + background[:, None], estimate.floor)
            pull = _pairs(background - estimate.expected) / self._spread**2
            trial = background - reach * ((inverse @ (own.mT @ misfit + pull))[..., 0] @ [1, 1j])
            trial_costs = self._costs(estimate, field, trial)
            better = trial_costs < costs
            background, costs = np.where(better, trial, background), np.minimum(trial_costs, costs)
            reach = np.where(better, 1.0, reach / 3)
        return background, costs

    def _unknowns(self) -> np.ndarray:
        now = self.estimate
        geometry = [getattr(now.scene.geometry, name) for name in self._names]
        weights = [now.weights[part].view(float) for part in self._parts]
        return np.concatenate([geometry, *weights, [np.log(now.floor or 0.1 * self._sweep.knee)]])

    def _with(self, unknowns: np.ndarray) -> Estimate:
        now, start = self.estimate, len(self._names)
        geometry: Geometry = now.scene.geometry._replace(
            **dict(zip(self._names, unknowns[:start].tolist(), strict=True))
        )
        weights = dict(now.weights)
        for part in self._parts:
            end = start + 2 * len(weights[part])
            weights[part], start = unknowns[start:end].copy().view(complex), end
        floor = now.floor and float(np.exp(unknowns[-1]))
        return replace(
            now, scene=replace(now.scene, geometry=geometry), weights=weights, floor=floor
        )

    def _normal_equations(self, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The Hessian, the gradient, and how the backgrounds follow `[positions, 2, unknowns]`."""
        now, sweep, shape = self.estimate, self._sweep, self._field.shape
        field = self._field + now.background[:, None]
        misfit, slopes, own, inverse = self._linearised(field, now.floor)
        # Coupling is a small part of the field, so its change with the geometry is left out.
        plain = replace(now, weights=now.weights | {"coupling": 0 * now.weights["coupling"]})
        here, moved = plain.field(sweep), np.empty((*shape, len(self._names)), np.complex64)
        for index, name in enumerate(self._names):
            nudged = now.scene.geometry._replace(**{name: unknowns[index] + _NUDGE})
            there = replace(plain, scene=replace(now.scene, geometry=nudged)).field(sweep)
            moved[..., index] = (there - here) / _NUDGE
        # Raising the floor's logarithm by 1 adds as much power as this change of the field.
        by_floor = now.floor**2 * field / (np.abs(field) ** 2).clip(1e-20)
        terms = Field(now.scene, sweep.positions, sweep.codes, now.weights)
        hessian = np.diag(self._rms**-2.0)
        gradient = (unknowns - self._usual) / self._rms**2
        follow = np.empty((shape[0], 2, len(unknowns)), np.float32)
        chunk = max(1, _VALUES_AT_ONCE // (shape[1] * len(unknowns)))
        for start in range(0, shape[0], chunk):
            rows = slice(start, start + chunk)
            slope = slopes[rows, ..., None].astype(np.complex64)
            columns = [(slope * moved[rows, :, None]).real]
            for part in self._parts:
                change = np.ascontiguousarray(slope * terms.terms(part, rows)[:, :, None])
                columns.append(change.conj().view(np.float32))
            columns.append((slope * by_floor[rows, :, None, None]).real)
            jacobian = np.concatenate(columns, axis=-1, dtype="f4")
            jacobian = jacobian.reshape(len(slope), -1, len(unknowns))
            follow[rows] = -(inverse[rows] @ own[rows].mT).astype("f4") @ jacobian
            jacobian += own[rows].astype("f4") @ follow[rows]
            flat = jacobian.reshape(-1, len(unknowns))
            hessian += flat.T @ flat
            gradient += misfit[rows].ravel().astype("f4") @ flat
        pulled = follow.reshape(-1, len(unknowns)) / self._spread
        hessian += pulled.T @ pulled
        gradient += _pairs(now.background - now.expected).ravel() / self._spread @ pulled
        return hessian, gradient, follow

    def _step(self) -> float:
        """One step, and by how much it lowered the cost."""
        now, unknowns = self.estimate, self._unknowns()
        hessian, gradient, follow = self._normal_equations(unknowns)
        before = self._costs(now, self._field, now.background).sum() + self._penalty(unknowns)
        for _ in range(7):
            damped = hessian + self._damping * np.diag(hessian.diagonal())
            try:
                move = -cho_solve(cho_factor(damped), gradient)
            except np.linalg.LinAlgError:  # rounding, along a direction that nothing determines
                self._damping *= 10
                continue
            move /= max(1.0, np.abs(move[[*range(len(self._names)), -1]]).max())
            trial = self._with(unknowns + move)
            trial = replace(trial, background=now.background + follow @ move @ [1, 1j])
            field = trial.field(self._sweep)
            background, costs = self._settled(trial, field, 2)
            if (after := costs.sum() + self._penalty(unknowns + move)) < before:
                self.estimate, self._field = replace(trial, background=background), field
                self._damping = max(self._damping / 8, 1e-6)
                return float(before - after)
            self._damping *= 8
        return 0.0

    def _penalty(self, unknowns: np.ndarray) -> float:
        return float((((unknowns - self._usual) / self._rms) ** 2).sum())


def _pairs(values: np.ndarray) -> np.ndarray:
    """Complex `[n]` as real `[n, 2, 1]`."""
    return np.stack([values.real, values.imag], axis=1)[..., None]
