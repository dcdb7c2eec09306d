"""Magnitudes as noisy complex readings, by expectation propagation.

What the other readings expect of a response, and the circle on which its magnitude puts it, give
one equation along the likeliest phase and one across it. If the phase is open, they tell little.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

# Closer together about the expected phase, where the likelihood is usually narrow.
_STEPS = np.linspace(-1, 1, 64)
_ANGLES, _WIDTHS = np.pi * _STEPS[:, None] * np.abs(_STEPS[:, None]), np.abs(_STEPS[:, None])
_SURE, _FAINT = 2.0, 0.1  # powers, over that of the doubt
_MOST_KEPT = 0.9  # of a variance, by an equation that tells nothing


@dataclass(frozen=True)
class Expected:
    """Complex Gaussians `[n]`. With d the deviation, `power` is E|d|^2 and `square` is E d^2."""

    mean: np.ndarray
    power: np.ndarray
    square: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray) -> Self:
        """From `draws` `[draws, n]`."""
        mean = draws.mean(0)
        return cls(mean, draws.var(0) * (1 + 2 / len(draws)), np.mean((draws - mean) ** 2, 0))

    @classmethod
    def left_out(
        cls,
        precision: np.ndarray,
        duals: np.ndarray,
        target: np.ndarray,
        variance: np.ndarray,
        turn: np.ndarray,
    ) -> Self:
        """What a Gaussian fit expects of each reading without that reading's two equations.

        `precision` `[2n, 2n]` is the equations' inverse covariance, and `duals` `[chains, 2n]` is
        their errors times that. `target` and its `variance` are `[2n]`, and `turn` is `[n]`.
        """
        count = len(turn)
        pairs = np.arange(2 * count).reshape(2, count).T
        covariance = np.linalg.inv(precision[pairs[:, :, None], pairs[:, None]])
        means = target[pairs] - np.einsum("nij,cnj->cni", covariance, duals[:, pairs])
        chains = cls.of(means @ np.array([1, 1j]))
        along, across = (np.diagonal(covariance, axis1=1, axis2=2) - variance[pairs]).clip(0).T
        square = chains.square + along - across + 2j * covariance[:, 0, 1]
        return cls(chains.mean / turn, chains.power + along + across, square / turn**2)

    def extended(self, every: "Expected") -> "Expected":
        """These, followed by the later ones of `every`."""
        parts = zip(vars(self).values(), vars(every).values(), strict=True)
        return Expected(*(np.append(own, all_[len(own) :]) for own, all_ in parts))


def equations(magnitude: np.ndarray, expected: Expected) -> tuple[np.ndarray, ...]:
    """Each reading's `turn` `[n]`, and the targets and variances `[2n]` of its equations.

    The first `n` are for the real part of `turn * response`, and the others for the imaginary part.
    """
    mean, power = expected.mean, expected.power + 1e-12
    square = expected.square * np.minimum(1, 0.98 * power / (np.abs(expected.square) + 1e-30))
    circle = magnitude * np.exp(1j * (np.angle(mean) + _ANGLES))
    off = circle - mean
    log_density = ((square.conj() * off**2).real - power * np.abs(off) ** 2) / (
        power**2 - np.abs(square) ** 2
    )
    weights = np.exp(log_density - log_density.max(0)) * _WIDTHS
    weights /= weights.sum(0)
    turn = np.exp(-1j * np.angle(np.sum(weights * circle, 0)))
    # Where the phase is open, the fit would pick one and then believe it. Such readings wait.
    waits = (np.abs(mean) ** 2 < _SURE * power) & (magnitude**2 > _FAINT * power)
    targets, variances = [], []
    for axis in (turn, -1j * turn):
        before, spread = (axis * mean).real, (power + (axis**2 * square).real) / 2
        after = np.sum(weights * (axis * circle).real, 0)
        kept = np.sum(weights * ((axis * circle).real - after) ** 2, 0) / spread
        kept, after = (
            np.where(waits, 0.99, kept.clip(max=_MOST_KEPT)),
            np.where(waits, before, after),
        )
        targets.append(before + (after - before) / (1 - kept))
        variances.append(spread * kept / (1 - kept))
    return turn, np.concatenate(targets), np.concatenate(variances)
