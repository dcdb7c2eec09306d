"""Fitting `|constant + features @ weights|` to measured amplitudes, by Gauss-Newton steps.

About a given phase for each row, the amplitude is linear in the weights. Each step is therefore a
Bayesian linear regression, whose evidence also gives the noise and the size of the weights.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, lapack

MAX_STEP_WORK = 1e10  # multiplications, which take about a second
_CONSTANT_VARIANCE = 10.0  # amplitudes have an rms of 1
_LEAST_VARIANCE = 1e-9
_OUTLIER_OVER_MEDIAN = 25.0  # in error power, which is 3.4 standard deviations
_HALVINGS = 8
_NUDGE = 0.3
_TRIAL_STEPS = 6
_SETTLED = 0.03  # of a standard deviation, and of each variance


def step_work(rows: int, width: int) -> int:
    """About how many multiplications one step takes."""
    return rows * min(rows, 2 * width) ** 2


@dataclass(frozen=True)
class Basis:
    """Centres features `[n, width]`, and turns each so that a two-state cell's is real."""

    mean: np.ndarray
    turn: np.ndarray
    is_real: bool

    @classmethod
    def of(cls, features: np.ndarray, possible: np.ndarray) -> "Basis":
        """The basis for logged `features`, whose values under each code are `possible`."""
        steps = possible[1] - possible[0]
        return cls(features.mean(0), np.exp(1j * np.angle(steps)), len(possible) == 2)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        centred = (features - self.mean) * self.turn.conj()
        return np.ascontiguousarray(centred.real) if self.is_real else centred


@dataclass(frozen=True)
class Variances:
    """Of each real part of a weight; and of a reading, which is `floor + relative * amplitude^2`.

    A meter's noise in dB is the relative part. `outlying` `[n]` is what outliers get besides.
    """

    weight: float
    floor: float
    relative: float
    outlying: np.ndarray | float = 0.0

    def noise(self, amplitude: np.ndarray) -> np.ndarray:
        """The variance of ordinary readings at `amplitude`."""
        return self.floor + self.relative * amplitude**2 + _LEAST_VARIANCE


@dataclass(frozen=True)
class Solution:
    """A real constant, which fixes the one free phase, and complex weights `[width]`."""

    constant: float
    weights: np.ndarray
    variances: Variances

    def field(self, features: np.ndarray) -> np.ndarray:
        """The complex response `[n]` to `features` `[n, width]`."""
        return self.constant + _product(features, self.weights)


def _product(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`matrix @ vector`, without a complex copy of a real matrix."""
    return matrix @ vector.real + 1j * (matrix @ vector.imag)


def jacobian(features: np.ndarray, phasors: np.ndarray) -> np.ndarray:
    """The slopes `[n, 1 + 2 width]` of the field along unit `phasors` `[n]`.

    They are against the constant, the weights' real parts, and their imaginary parts.
    """
    turned = phasors[:, None] * features.conj()
    return np.hstack([phasors.real[:, None], turned.real, turned.imag])


class Readings:
    """`amplitude` `[n]`, with an rms of about 1, under `features` `[n, width]`."""

    def __init__(self, features: np.ndarray, amplitude: np.ndarray) -> None:
        self.features, self.amplitude = features, amplitude

    @cached_property
    def gram(self) -> np.ndarray:
        """The features' inner products `[n, n]`."""
        return self.features @ self.features.conj().T

    def first_guess(self) -> Variances:
        """Variances by which the weights and the noise each explain half of the spread."""
        spread = float(self.amplitude.var()) / 2 + _LEAST_VARIANCE
        return Variances(spread / (float(self.features.var(0).sum()) or 1), spread / 2, spread / 2)


class Linearised:
    """The Gaussian posterior of the weights, if the rows' fields have the phases of `field` `[n]`.

    It is solved over the rows or over the weights, whichever are fewer.
    """

    def __init__(self, readings: Readings, field: np.ndarray, variances: Variances) -> None:
        self.readings, self.variances = readings, variances
        self._level = np.abs(field)
        self._phasors = np.exp(1j * np.angle(field))
        self.noise = variances.noise(self._level) + variances.outlying
        rows, width = readings.features.shape
        self._prior = np.r_[_CONSTANT_VARIANCE, np.full(2 * width, variances.weight)]
        self._by_rows = rows <= 2 * width
        if self._by_rows:
            matrix = self._kernel()
            matrix.flat[:: rows + 1] += self.noise
        else:
            whitened = self._slopes / np.sqrt(self.noise)[:, None]
            matrix = whitened.T @ whitened + np.diag(1 / self._prior)
        lower = cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        self._root = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]  # of the inverse

    @cached_property
    def _slopes(self) -> np.ndarray:
        return jacobian(self.readings.features, self._phasors)

    def _kernel(self) -> np.ndarray:
        gram, cos, sin = self.readings.gram, self._phasors.real, self._phasors.imag
        parts = np.stack([cos, sin], 1)
        kernel = gram.real * (self.variances.weight * parts @ parts.T)
        if np.iscomplexobj(gram):
            kernel += gram.imag * (self.variances.weight * parts @ np.stack([-sin, cos]))
        kernel += np.outer(_CONSTANT_VARIANCE * cos, cos)
        return kernel

    def solve(self) -> Solution:
        """The posterior's mean, with variances that are one step nearer the evidence's maximum."""
        features, amplitude = self.readings.features, self.readings.amplitude
        if self._by_rows:
            pull = self._root.T @ (self._root @ amplitude)
            constant = _CONSTANT_VARIANCE * self._phasors.real @ pull
            weights = self.variances.weight * _product(features.conj().T, self._phasors * pull)
            residual = pull * self.noise
            unfitted = np.einsum("ij,ij->j", self._root, self._root) * self.noise
        else:
            spread = self._slopes @ self._root.T
            values = self._root.T @ (spread.T @ (amplitude / self.noise))
            real, imaginary = np.split(values[1:], 2)
            constant, weights = values[0], real + 1j * imaginary
            residual = amplitude - self._slopes @ values
            unfitted = 1 - np.einsum("ij,ij->i", spread, spread) / self.noise
        variances = self._reestimated(weights, residual, unfitted.clip(1e-9, 1))
        return Solution(float(constant), weights, variances)

    def _reestimated(
        self, weights: np.ndarray, residual: np.ndarray, unfitted: np.ndarray
    ) -> Variances:
        """MacKay's updates. `unfitted` `[n]` is one less each row's leverage."""
        old = self.variances
        # Each row is judged by how well the others predict it, so an outlier cannot hide itself.
        expected = np.maximum(self.noise / unfitted - old.outlying, _LEAST_VARIANCE)
        surprise = (residual / unfitted) ** 2 / expected
        excess = surprise / max(_OUTLIER_OVER_MEDIAN * float(np.median(surprise)), 1e-12)
        seen, due = (residual / self.noise) ** 2, unfitted / self.noise
        determined = max(float(np.sum(1 - unfitted)) - 1, 1e-3)
        return Variances(
            max(float(np.vdot(weights, weights).real) / determined, _LEAST_VARIANCE**2),
            old.floor * float(seen.sum() / due.sum()),
            old.relative * float(seen @ self._level**2 / (due @ self._level**2 + 1e-30)),
            expected * (excess.clip(1, 1e4) ** 2 - 1),
        )

    def variance(self, slopes: np.ndarray) -> np.ndarray:
        """The posterior variance `[m]` of what has the `slopes` `[m, 1 + 2 width]`."""
        if not self._by_rows:
            return np.square(slopes @ self._root.T).sum(1)
        explained = (slopes * self._prior) @ self._slopes.T @ self._root.T
        return (slopes**2 @ self._prior - np.square(explained).sum(1)).clip(0)

    def left_out_variance(self) -> np.ndarray:
        """The variance `[n]` of each row's amplitude, as the other rows alone predict it."""
        leverage = (self.variance(self._slopes) / self.noise).clip(0, 1 - 1e-9)
        return self.noise * leverage / (1 - leverage)

    def weight_variance(self) -> np.ndarray:
        """The posterior variance `[width]` of each complex weight."""
        return self.variance(np.eye(len(self._prior)))[1:].reshape(2, -1).sum(0)


def regress(
    readings: Readings, variances: Variances, steps: int, field: np.ndarray | None = None
) -> Solution:
    """Fit with the rows' phases held at those of `field` `[n]`, or at 0."""
    phasors = np.ones(1) if field is None else np.exp(1j * np.angle(field))
    level = np.ones_like(readings.amplitude) if field is None else np.abs(field)
    for _ in range(steps):
        solution = Linearised(readings, level * phasors, variances).solve()
        before, variances = variances, solution.variances
        level = np.abs((solution.field(readings.features) * phasors.conj()).real)
        if _settled(before, variances, level):
            break
    return solution


def refine(readings: Readings, start: Solution, steps: int) -> Solution:
    """Take up to `steps` Gauss-Newton steps from `start`, each halved until it gains."""
    now, field = start, start.field(readings.features)
    for _ in range(steps):
        linear = Linearised(readings, field, now.variances)
        full = linear.solve()
        change = full.field(readings.features) - field
        shares = np.r_[0.5 ** np.arange(_HALVINGS), 0][:, None]
        constants = now.constant + shares[:, 0] * (full.constant - now.constant)
        weights = now.weights + shares * (full.weights - now.weights)
        costs = (
            (np.abs(field + shares * change) - readings.amplitude) ** 2 @ (1 / linear.noise)
            + np.square(np.abs(weights)).sum(1) / now.variances.weight
            + constants**2 / _CONSTANT_VARIANCE
        )
        best = int(costs.argmin())
        field = field + shares[best] * change
        settled = costs[-1] - costs[best] < _SETTLED**2 * len(field) and _settled(
            now.variances, full.variances, np.abs(field)
        )
        now = replace(full, constant=float(constants[best]), weights=weights[best])
        if settled:
            break
    return now


def refine_best(readings: Readings, starts: list[Solution], steps: int) -> Solution:
    """Refine the start that leaves the least typical error after a few steps."""
    if len(starts) > 1:
        starts = [refine(readings, start, _TRIAL_STEPS) for start in starts]
    errors = [np.abs(np.abs(s.field(readings.features)) - readings.amplitude) for s in starts]
    return refine(readings, starts[int(np.median(errors, axis=1).argmin())], steps)


def off_the_saddle(readings: Readings, start: Solution, rng: np.random.Generator) -> Solution:
    """`start` with small random quadrature parts, which real features could not otherwise grow."""
    size = _NUDGE * np.sqrt(start.variances.weight) * np.isrealobj(readings.features)
    return replace(start, weights=start.weights + 1j * rng.normal(0, size, start.weights.shape))


def started(readings: Readings, constant: float, weights: np.ndarray) -> Solution:
    """A start from weights that were found in another way, with variances that suit them."""
    level = np.abs(constant + _product(readings.features, weights))
    noise = float(np.mean((level - readings.amplitude) ** 2))
    size = float(np.mean(np.abs(weights) ** 2)) / 2 + _LEAST_VARIANCE**2
    return Solution(constant, weights, Variances(size, noise, noise))


def with_outliers_marked(readings: Readings, start: Solution) -> Solution:
    """`start`, with little weight on the rows that lie far from it."""
    level = np.abs(start.field(readings.features))
    errors = (level - readings.amplitude) ** 2
    far = errors > _OUTLIER_OVER_MEDIAN * start.variances.noise(level)
    return replace(start, variances=replace(start.variances, outlying=errors * far))


def _settled(before: Variances, after: Variances, level: np.ndarray) -> bool:
    old, new = (v.noise(level) + v.outlying for v in (before, after))
    change = np.sqrt(np.mean(np.log(new / old) ** 2))
    return max(change, abs(np.log(after.weight / before.weight))) < _SETTLED
