"""From a classifier's accuracy by views, and the packets' success, to a round's accuracy.

A `table` holds the accuracy on 0, 1, 2, ... pooled views. With none, the server guesses.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hil.planning.budget import Mode


def expected(table: np.ndarray, mode: Mode, views: np.ndarray, success: np.ndarray) -> np.ndarray:
    """Equations 12 and 13, for `[n]` numbers of views whose packets all have one `success`."""
    if mode == "multi-snapshot":
        return table[0] + success * (table[views] - table[0])
    success = success.clip(1e-300, 1 - 1e-16)
    log_factorials = np.append(0, np.log(np.arange(1, len(table))).cumsum())
    accuracy, order = np.empty(len(views)), np.argsort(views, kind="stable")
    counts, starts = np.unique(views[order], return_index=True)
    for sent, rows in zip(counts, np.split(order, starts[1:]), strict=False):
        heard, chance = np.arange(sent + 1), success[rows, None]
        log_ways = log_factorials[sent] - log_factorials[heard] - log_factorials[sent - heard]
        weights = np.exp(log_ways + heard * np.log(chance) + (sent - heard) * np.log1p(-chance))
        accuracy[rows] = weights @ table[heard] / weights.sum(1)
    return accuracy


def expected_unequal(table: np.ndarray, mode: Mode, views: int, success: np.ndarray) -> float:
    """The same where the sensors differ, and take the slots in turn.

    `success` is `[cases, sensors]`, and the cases are equally likely.
    """
    if mode == "multi-snapshot":
        return float(table[0] + success[:, 0].mean() * (table[views] - table[0]))
    heard = np.eye(1, views + 1).repeat(len(success), 0)
    for slot in range(views):
        chance = success[:, slot % success.shape[1], None]
        heard = (1 - chance) * heard + chance * np.roll(heard, 1, axis=1)
    return float(heard.mean(0) @ table[: views + 1])


def tied_best(accuracy: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    """The places of the largest accuracy, to within rounding, that have the most `arrivals`.

    Where accuracy has saturated, the mean number of views that arrive is the margin of safety.
    """
    arrivals = np.where(accuracy >= accuracy.max() - 1e-13, arrivals, -1)
    return np.flatnonzero(arrivals >= arrivals.max() * (1 - 1e-13))


@dataclass(frozen=True)
class FeatureQuantiser:
    """Equal steps from `low` to `high`, which may differ by feature. A level is a step's number."""

    low: np.ndarray | float
    high: np.ndarray | float
    bits: int

    def levels(self, values: np.ndarray) -> np.ndarray:
        span = np.where(self.high > self.low, self.high - self.low, 1.0)
        steps = np.floor((values - self.low) / span * 2**self.bits)
        return steps.clip(0, 2**self.bits - 1).astype(np.int64)

    def values(self, levels: np.ndarray) -> np.ndarray:
        return self.low + (levels + 0.5) * (self.high - self.low) / 2**self.bits

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.values(self.levels(values))


def lookup_table(
    values: np.ndarray,
    labels: np.ndarray,
    scores: Callable[[np.ndarray], np.ndarray],
    quantiser: FeatureQuantiser,
    mode: Mode,
    most: int,
    rounds: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Section V-C: the accuracy on 1 to `most` views, each a sample of one class.

    Snapshots are quantised after they are pooled, and views before.
    """
    order = np.argsort(labels, kind="stable")
    present, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    which = np.arange(rounds - rounds % -len(present)) % len(present)
    pool = (quantiser(values) if mode == "multi-view" else values)[order]
    total, table = np.zeros((len(which), values.shape[1])), []
    for views in range(1, most + 1):
        total += pool[starts[which] + rng.integers(counts[which])]
        mean = total / views if mode == "multi-view" else quantiser(total / views)
        table.append(np.mean(scores(mean).argmax(1) == present[which]))
    return np.array(table)
