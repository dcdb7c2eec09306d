"""Features as a Gaussian mixture: equally likely classes that share one covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hil.common.errors import InputError
from hil.planning.packets import q

PAPER_VARIANCE = 3.0
_NODES = np.linspace(-8, 8, 129)


@dataclass(frozen=True)
class Mixture:
    """`means` is `[classes, features]` and `covariance` `[features, features]`."""

    means: np.ndarray
    covariance: np.ndarray

    @staticmethod
    def fit(values: np.ndarray, labels: np.ndarray) -> "Mixture":
        """From `[n, features]` and the classes 0, 1, ... Few samples shrink the correlations."""
        means = np.array([values[labels == label].mean(0) for label in range(labels.max() + 1)])
        left = values - means[labels]
        covariance = left.T @ left / max(len(left) - len(means), 1)
        shrink = left.shape[1] / (left.shape[1] + len(left))
        floor = 1e-9 * np.where(values.var(0) > 0, values.var(0), 1)
        diagonal = np.diag(shrink * covariance.diagonal() + floor)
        return Mixture(means, (1 - shrink) * covariance + diagonal)

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.linalg.solve(self.covariance, (self.means - self.means.mean(0)).T)

    @cached_property
    def gains(self) -> np.ndarray:
        """The discriminant gain of each pair of classes (equation 3)."""
        products = (self.means - self.means.mean(0)) @ self._weights
        return np.maximum(products.diagonal() + products.diagonal()[:, None] - 2 * products, 0)

    @property
    def least_gain(self) -> float:
        return float(self.gains[np.triu_indices(len(self.means), 1)].min())

    def scores(self, values: np.ndarray) -> np.ndarray:
        """The log likelihood of each class `[n, classes]`, up to a constant (equation 4)."""
        middles = (self.means + self.means.mean(0)) / 2
        return values @ self._weights - (middles * self._weights.T).sum(1)


@dataclass(frozen=True)
class BlockMixture(Mixture):
    """Each class moves a block of features of its own. Its accuracy is then one integral."""

    strengths: np.ndarray  # each class's move, in standard deviations

    @classmethod
    def of(cls, classes: int, features: int, gain: float | None = None) -> "BlockMixture":
        """The mixture of section V-A, or with `gain`, one where every pair of classes has that."""
        if features < classes:
            raise InputError(
                f"the mixture needs a feature for each class, and has {features} for {classes}"
            )
        edges, places = np.arange(classes + 1) * features // classes, np.arange(features)
        owns = (edges[:-1, None] <= places) & (places < edges[1:, None])
        sizes = owns.sum(1)
        moves = np.full(classes, 2.0)
        if gain is not None:
            moves = np.sqrt(gain * PAPER_VARIANCE / (2 * sizes))
        strengths = moves * np.sqrt(sizes / PAPER_VARIANCE)
        return cls(1 - owns * moves[:, None], PAPER_VARIANCE * np.eye(features), strengths)

    def accuracy(self, most: int) -> np.ndarray:
        """The classifier's exact accuracy on the mean of 0 to `most` views."""
        kinds, counts = np.unique(self.strengths.round(12), return_counts=True)
        weights = np.exp(-(_NODES**2) / 2)
        roots, right = np.sqrt(np.arange(1, most + 1))[:, None], np.zeros(most)
        # Given the noise along the true class's move, each rival loses independently.
        for own, share in zip(kinds, counts / counts.sum(), strict=True):
            wins = np.ones((most, len(_NODES)))
            for rival, count in zip(kinds, counts, strict=True):
                lead = (roots * (own**2 + rival**2) / 2 + own * _NODES) / rival
                wins *= q(-lead) ** (count - (rival == own))
            right += share * wins @ weights / weights.sum()
        return np.append(1 / len(self.means), right)


def accuracy_bound(classes: int, least_gain: float, most: int) -> np.ndarray:
    """Lemma 1, for 0 to `most` views. With two classes it is exact."""
    wrong = (classes - 1) * q(np.sqrt(np.arange(most + 1) * least_gain) / 2)
    return np.maximum(1 - wrong, 1 / classes)
