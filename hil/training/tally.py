"""Running scores. Of each test sample they keep one number, for the interval."""

import math
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from hil.common import intervals


class Tally(Protocol):
    """One score, built up batch by batch."""

    metric: str  # its key in a run's metrics

    def add(self, outputs: Tensor, targets: Tensor) -> None: ...

    @property
    def samples(self) -> int: ...

    @property
    def value(self) -> float: ...

    def interval(self, draws: int = 1) -> tuple[float, float]:
        """The 95% interval, if the whole test set was added once for each of `draws`."""

    def details(self) -> dict[str, Any]:
        """What a report draws from it."""


@runtime_checkable
class Comparable(Protocol):
    """A `Tally` that can be set against a control's, sample by sample."""

    higher_is_better: bool

    def by_sample(self, draws: int = 1) -> np.ndarray:
        """The scores `[draws, samples]` with whose mean the value rises."""


class Scores:
    """One number for each sample, in the order of the test."""

    def __init__(self) -> None:
        self._batches: list[np.ndarray] = []

    def __len__(self) -> int:
        return sum(map(len, self._batches))

    def add(self, scores: np.ndarray) -> None:
        self._batches.append(scores)

    def by_draw(self, draws: int = 1) -> np.ndarray:
        """`[draws, samples]`."""
        return np.concatenate(self._batches).reshape(draws, -1)


class Accuracy:
    """The share of right classes."""

    metric = "accuracy"
    higher_is_better = True

    def __init__(self, classes: tuple[str, ...]) -> None:
        self._classes = classes
        self._confusion = np.zeros((len(classes), len(classes)), int)  # true by decided
        self.right = Scores()

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        true, decided = targets.cpu().numpy(), outputs.argmax(1).cpu().numpy()
        np.add.at(self._confusion, (true, decided), 1)
        self.right.add(true == decided)

    @property
    def samples(self) -> int:
        return int(self._confusion.sum())

    @property
    def value(self) -> float:
        return float(self._confusion.trace() / self.samples)

    def interval(self, draws: int = 1) -> tuple[float, float]:
        return intervals.share(self.right.by_draw(draws))

    def by_sample(self, draws: int = 1) -> np.ndarray:
        return self.right.by_draw(draws)

    def details(self) -> dict[str, Any]:
        return {"classes": self._classes, "confusion": self._confusion.tolist()}


class MeanPower:
    """The mean of powers, in dB."""

    metric = "power_db"

    def __init__(self, higher_is_better: bool = True) -> None:
        self.higher_is_better = higher_is_better
        self._powers = Scores()

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        self._powers.add(outputs.double().numpy(force=True))

    @property
    def samples(self) -> int:
        return len(self._powers)

    @property
    def value(self) -> float:
        return _decibels(self._powers.by_draw().mean())

    def interval(self, draws: int = 1) -> tuple[float, float]:
        low, high = intervals.positive_mean(self._powers.by_draw(draws))
        return _decibels(low), _decibels(high)

    def by_sample(self, draws: int = 1) -> np.ndarray:
        return self._powers.by_draw(draws)

    def details(self) -> dict[str, Any]:
        return {}


def _decibels(power: float) -> float:
    return 10 * math.log10(power) if power else -math.inf


class SquaredError:
    """The mean squared error of each output."""

    metric = "mse"
    higher_is_better = False

    def __init__(self) -> None:
        self._errors = Scores()
        self._targets: Tensor | float = 0.0  # their sums and sums of squares

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        outputs, targets = outputs.cpu().double(), targets.cpu().double()
        self._errors.add((outputs - targets).square().mean(1).numpy(force=True))
        self._targets = self._targets + torch.stack([targets, targets.square()]).sum(1)

    @property
    def samples(self) -> int:
        return len(self._errors)

    @property
    def value(self) -> float:
        return float(self._errors.by_draw().mean())

    @property
    def explained(self) -> float:
        """R squared: the share of the targets' variance that the error does not leave."""
        mean, square = torch.as_tensor(self._targets) / self.samples
        variance = float((square - mean.square()).mean())
        return 1 - self.value / variance if variance > 0 else math.nan

    def interval(self, draws: int = 1) -> tuple[float, float]:
        return intervals.positive_mean(self._errors.by_draw(draws))

    def by_sample(self, draws: int = 1) -> np.ndarray:
        return self._errors.by_draw(draws)

    def details(self) -> dict[str, Any]:
        return {}
