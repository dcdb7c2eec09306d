"""Inference rounds: views are taken, sent within the deadline, pooled and classified."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from hil.channels.seam import Channel
from hil.common import intervals
from hil.common.seeds import stream
from hil.planning.accuracy import FeatureQuantiser, expected_unequal
from hil.planning.budget import Budget
from hil.systems.lola.uplink import Uplink


@lru_cache(maxsize=4096)
def _views(budget: Budget, length: int) -> int:
    return int(budget.views(np.array([length]))[0])


class Scene(Protocol):
    """What the sensors see in each test round, and what the server makes of it."""

    classes: tuple[str, ...]
    seed: int
    quantiser: FeatureQuantiser | None  # None where it is taken to cost nothing
    least_gain: float | None  # of a Gaussian mixture

    @property
    def labels(self) -> np.ndarray:
        """The class of every test round."""

    @property
    def table(self) -> np.ndarray:
        """The accuracy on 0, 1, 2, ... views, known without the test set."""

    def views(self, rounds: np.ndarray, count: int) -> np.ndarray:
        """The features `[rounds, count, features]`. A round's first views never change."""

    def images(self, count: int) -> np.ndarray | None:
        """The test images `[rounds, count]` that the views are. None if every view is new."""

    def scores(self, values: np.ndarray) -> np.ndarray:
        """`[n, features]` to `[n, classes]`."""


@dataclass(frozen=True)
class Rounds:
    """`scene` over `uplink`."""

    scene: Scene
    uplink: Uplink

    def views(self, length: int) -> int:
        return _views(self.uplink.budget, length)

    def expected(self, length: int, errors: np.ndarray | None = None) -> float:
        """The accuracy under packet `errors` `[cases, sensors]`: by default, the theory's."""
        errors = self.uplink.approximate_errors(length) if errors is None else errors
        settings = self.uplink.settings
        success = settings.active * (1 - errors)
        return expected_unequal(self.scene.table, settings.mode, self.views(length), success)

    def interval(self, right: np.ndarray, length: int) -> intervals.Interval:
        """Of the accuracy, from whether the first rounds were `right`, `[draws, rounds]`."""
        rounds, cases = right.shape[1], self.uplink.cases
        images, labels = self.scene.images(self.views(length)), self.scene.labels[:rounds]
        images = None if images is None else images[:rounds]
        if cases == 1:
            return intervals.share_with_reuse(right, images, labels)
        return intervals.share_by_pattern(right[0], cases, images, labels)

    def decide(self, channel: Channel | None, rounds: np.ndarray, length: int) -> np.ndarray:
        """The class that the server gives each round. With no `channel`, no packet is lost."""
        scene, uplink = self.scene, self.uplink
        rng = stream(scene.seed, "rounds", rounds[0])
        guesses = rng.integers(len(scene.classes), size=len(rounds))
        if not (count := self.views(length)):
            return guesses
        values = scene.views(rounds, count)
        if uplink.settings.mode == "multi-snapshot":
            values = values.mean(1, keepdims=True)
        luck = rng.random((values.shape[1], len(rounds))).T  # the same at every length
        arrived = luck < (uplink.settings.active if channel else 1)
        if channel and uplink.code:
            assert scene.quantiser
            levels = scene.quantiser.levels(values)
            levels, arrived = uplink.send(channel, rounds, levels, length, arrived)
            values = scene.quantiser.values(levels)
        else:
            values = scene.quantiser(values) if scene.quantiser else values
            if channel:
                errors = uplink.approximate_errors(length)[uplink.places(rounds, luck.shape[1])]
                arrived = luck < uplink.settings.active * (1 - errors)
        with uplink.host.timing("pooling and classifying"):
            heard = arrived.sum(1)
            pooled = (values * arrived[..., None]).sum(1) / heard.clip(1)[:, None]
            return np.where(heard > 0, scene.scores(pooled).argmax(1), guesses)
