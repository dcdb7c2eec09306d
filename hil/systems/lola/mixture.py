"""Ultra-LoLa on the paper's Gaussian mixture: the Monte Carlo run beside its analysis."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.common.seeds import stream
from hil.data.sets import DataSettings, Task
from hil.planning.accuracy import FeatureQuantiser, expected_unequal
from hil.planning.mixture import PAPER_VARIANCE, BlockMixture, accuracy_bound
from hil.report.exhibits import Findings
from hil.systems.lola.settings import LolaMixtureSettings
from hil.systems.lola.system import Lola, numbered
from hil.training.system import System
from hil.training.tally import Accuracy, Tally

MAX_VALUES = 2**28
_TEST_ROUNDS = 10_000
_REACH = 2.5 * PAPER_VARIANCE**0.5  # of the quantiser, beyond the classes' means


class _InTurn(Accuracy):
    def add(self, outputs: Tensor, targets: Tensor) -> None:
        super().add(outputs, targets % outputs.shape[1])


class LolaMixture(Lola):
    """The rounds take the classes in turn. Only the surfaces are trained."""

    Settings = LolaMixtureSettings
    in_software = "the features' draws, their mean, and the maximum-likelihood classifier"

    def __init__(
        self, settings: LolaMixtureSettings, layout: Layout, task: Task, continuous: bool = False
    ) -> None:
        super().__init__(settings, layout, task, continuous)
        if len(task.test) * self.most_views * settings.features > MAX_VALUES:
            raise InputError(
                "data.test_samples times model.max_views times model.features passes the limit of "
                f"{MAX_VALUES:,}"
            )
        self.mixture = BlockMixture.of(
            settings.classes, settings.features, settings.discriminant_gain
        )
        self.classes = tuple(map(str, range(settings.classes)))
        self.labels = np.arange(len(task.test)) % settings.classes
        self.least_gain, self.scores = self.mixture.least_gain, self.mixture.scores
        low, high = self.mixture.means.min() - _REACH, self.mixture.means.max() + _REACH
        self.quantiser = FeatureQuantiser(low, high, settings.bits) if self.code else None
        self._noise: list[np.ndarray] = []

    @classmethod
    def make_task(cls, settings: DataSettings, data_dir: str | Path | None) -> Task:
        """There is no data set: a sample is a round's number."""
        if (rounds := settings.test_samples or _TEST_ROUNDS) > 2**23:
            raise InputError(f"data.test_samples is at most {2**23:,} rounds")
        return Task(*numbered(torch.zeros(1), torch.arange(rounds)), generated=True)

    @cached_property
    def table(self) -> np.ndarray:
        return self.mixture.accuracy(self.most_views)

    def images(self, count: int) -> None:
        return None

    def views(self, rounds: np.ndarray, count: int) -> np.ndarray:
        shape = (len(self.labels), self.settings.features)
        for view in range(len(self._noise), count):
            self._noise.append(stream(self.seed, "view", view).standard_normal(shape, np.float32))
        noise = np.stack([draws[rounds] for draws in self._noise[:count]], 1)
        means = self.mixture.means[self.labels[rounds], None].astype(np.float32)
        return means + PAPER_VARIANCE**0.5 * noise

    def tally(self) -> Tally:
        return _InTurn(self.classes)

    def findings(self, systems: Mapping[str, System], tally: Tally) -> Findings:
        """Add the bound and its approximations, for the paper's figures 3 to 7."""
        found, survey = super().findings(systems, tally), self._surveys["focused"]
        rounds, surrogate, mode = survey.rounds, survey.surrogate, self.settings.mode
        table = accuracy_bound(len(self.classes), self.least_gain, self.most_views)

        def success(length: int) -> np.ndarray:
            return self.settings.active * (1 - survey.uplink.approximate_errors(length))

        def bound(length: int) -> float:
            return expected_unequal(table, mode, rounds.views(length), success(length))

        theory = {"exact": rounds.expected(self.length), "bound": bound(self.length)}
        if views := rounds.views(self.length):
            theory["surrogate"] = max(0.0, float(surrogate.accuracy(self.length)))
        if mode == "multi-view":
            mean_views = views * success(self.length).mean()
            theory["at_mean_views"] = max(0.0, float(surrogate.accuracy_at_mean(mean_views)))
        lengths = {
            "optimum": max(survey.lengths, key=bound),
            "proposition": survey.chosen["surrogate"],
        }
        of_bound = {"length": lengths, "value": {name: bound(n) for name, n in lengths.items()}}
        return replace(found, figures={**found.figures, "theory": theory, "bound": of_bound})
