"""Running scores, so that a test set of any length needs no more memory than one batch."""

import math
from typing import Any, Protocol

import numpy as np
import torch
from scipy.stats import binomtest
from torch import Tensor


class Tally(Protocol):
    """One figure, built up batch by batch."""

    def add(self, outputs: Tensor, targets: Tensor) -> None: ...

    @property
    def samples(self) -> int: ...

    @property
    def value(self) -> float: ...

    def interval(self, draws: int = 1) -> tuple[float, float]:
        """The 95% interval, if each sample has been counted `draws` times."""

    def details(self) -> dict[str, Any]:
        """What a report draws from it."""


class Accuracy:
    """The share of right classes, with a Wilson interval."""

    def __init__(self, classes: tuple[str, ...]) -> None:
        self._classes = classes
        self._confusion = np.zeros((len(classes), len(classes)), int)  # true by decided

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        np.add.at(self._confusion, (targets.cpu().numpy(), outputs.argmax(1).cpu().numpy()), 1)

    @property
    def samples(self) -> int:
        return int(self._confusion.sum())

    @property
    def value(self) -> float:
        return float(self._confusion.trace() / self.samples)

    def interval(self, draws: int = 1) -> tuple[float, float]:
        test = binomtest(round(self._confusion.trace() / draws), self.samples // draws)
        low, high = test.proportion_ci(method="wilson")
        return float(low), float(high)

    def details(self) -> dict[str, Any]:
        return {"classes": self._classes, "confusion": self._confusion.tolist()}


class MeanPower:
    """The mean of powers, in dB, with the normal interval of that mean."""

    def __init__(self) -> None:
        self._moments = torch.zeros(3, dtype=torch.float64)

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        self._moments += (outputs.cpu().double()[:, None] ** torch.arange(3)).sum(0)

    @property
    def samples(self) -> int:
        return int(self._moments[0])

    @property
    def value(self) -> float:
        return float(10 * torch.log10(self._moments[1] / self.samples))

    def interval(self, draws: int = 1) -> tuple[float, float]:
        _, mean, square = (self._moments / self.samples).tolist()
        independent = draws if draws > 1 else self.samples
        reach = 1.96 * np.sqrt(max(square / mean**2 - 1, 0) / max(independent - 1, 1))
        low, high = self.value + 10 * np.log10([max(1 - reach, 1e-3), 1 + reach])
        return float(low), float(high)

    def details(self) -> dict[str, Any]:
        return {}


class SquaredError:
    """The mean squared error of each output, with the normal interval of that mean."""

    def __init__(self) -> None:
        self._moments = torch.zeros(3, dtype=torch.float64)  # of each sample's error
        self._targets: Tensor | float = 0.0  # their sums and sums of squares

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        outputs, targets = outputs.cpu().double(), targets.cpu().double()
        errors = (outputs - targets).square().mean(1, keepdim=True)
        self._moments += (errors ** torch.arange(3)).sum(0)
        self._targets = self._targets + torch.stack([targets, targets.square()]).sum(1)

    @property
    def samples(self) -> int:
        return int(self._moments[0])

    @property
    def value(self) -> float:
        return float(self._moments[1] / self.samples)

    @property
    def explained(self) -> float:
        """R squared: the share of the targets' variance that the error does not leave."""
        mean, square = torch.as_tensor(self._targets) / self.samples
        variance = float((square - mean.square()).mean())
        return 1 - self.value / variance if variance > 0 else math.nan

    def interval(self, draws: int = 1) -> tuple[float, float]:
        variance = max(float(self._moments[2] / self.samples) - self.value**2, 0.0)
        reach = 1.96 * (variance / max(self.samples // draws - 1, 1)) ** 0.5
        return max(self.value - reach, 0.0), self.value + reach

    def details(self) -> dict[str, Any]:
        return {}
