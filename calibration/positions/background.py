"""The background between the measured positions, by Gaussian process regression.

Its covariance has two parts. One is that of faults spread over the board, which vary with angle as
fast as the board's size allows. The other is smooth in angle, and rides on the direct path's phase.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from hil.calibration.positions.geometry import Scene

_MAX_ANCHORS = 1500
_TUNING_POSITIONS = 200
_WIDTHS_DEG = (2.0, 4.0, 8.0, 20.0)
_BOARD_SHARES = (0.1, 0.6, 0.97)
_NUGGETS = (0.003, 0.03, 0.2, 1.0)


@dataclass(frozen=True)
class Kernel:
    """The smooth part's width, and the board's share of the variance."""

    width_deg: float
    board_share: float

    def __call__(self, scene: Scene, positions: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The covariance `[n, m]` between `positions` `[n, 2]` and `others` `[m, 2]`."""
        return self.mixed(*_ingredients(scene, positions, others))

    def mixed(self, board: np.ndarray, leak: np.ndarray, apart_deg2: np.ndarray) -> np.ndarray:
        smooth = leak * np.exp(-np.minimum(apart_deg2 / (2 * self.width_deg**2), 30))
        return self.board_share * board + (1 - self.board_share) * smooth


@dataclass(frozen=True)
class Interpolation:
    """The background anywhere is `kernel(scene, positions, anchors) @ weights`."""

    kernel: Kernel
    anchors: np.ndarray
    weights: np.ndarray
    expected: np.ndarray  # at each measured position, from the others alone


def interpolated(
    scene: Scene, positions: np.ndarray, background: np.ndarray, rng: np.random.Generator
) -> Interpolation:
    """The regression through `background` `[n]`, with the kernel that makes it likeliest."""
    middle = np.linalg.norm(positions - np.median(positions, axis=0), axis=1)
    patch = np.argsort(middle)[:_TUNING_POSITIONS]
    ingredients = _ingredients(scene, positions[patch], positions[patch])
    kernels = [Kernel(*choice) for choice in product(_WIDTHS_DEG, _BOARD_SHARES)]
    kernel, nugget = min(
        product(kernels, _NUGGETS),
        key=lambda choice: _surprise(choice[0].mixed(*ingredients), choice[1], background[patch]),
    )
    chosen = np.sort(rng.permutation(len(positions))[:_MAX_ANCHORS])
    covariance, identity = kernel(scene, positions, positions[chosen]), np.eye(len(chosen))
    precision = cho_solve(cho_factor(covariance[chosen] + nugget * identity), identity)
    weights = precision @ background[chosen]
    expected = covariance @ weights
    expected[chosen] = background[chosen] - weights / precision.diagonal().real
    return Interpolation(kernel, positions[chosen], weights, expected)


def _ingredients(
    scene: Scene, positions: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    here, there = (np.multiply(*scene.links(at)).reshape(len(at), -1) for at in (positions, others))
    turn_here, turn_there = (np.exp(1j * np.angle(scene.leak(at))) for at in (positions, others))
    # Chords, so that 359 degrees lies beside 0.
    points, other_points = (
        np.rad2deg(np.hstack([np.cos(np.deg2rad(at)), np.sin(np.deg2rad(at))]))
        for at in (positions, others)
    )
    apart_deg2 = 2 * (2 * np.rad2deg(1) ** 2 - points @ other_points.T)
    board = here @ there.conj().T / here.shape[1]
    return board, np.outer(turn_here, turn_there.conj()), apart_deg2


def _surprise(covariance: np.ndarray, nugget: float, values: np.ndarray) -> float:
    """The negative log likelihood of `values`, at the best overall variance."""
    root = np.linalg.cholesky(covariance + nugget * np.eye(len(values)))
    power = np.mean(np.abs(solve_triangular(root, values, lower=True)) ** 2)
    return float(len(values) * np.log(power + 1e-30) + 2 * np.log(root.diagonal().real).sum())
