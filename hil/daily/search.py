"""Searches for the pattern that gives the most power. They choose patterns and touch no device."""

from collections.abc import Generator
from typing import Protocol

import numpy as np

from hil.calibration.paths.search import PathSearch, suits
from hil.common.layout import Codes, Layout, count, take
from hil.common.seeds import stream

_STARTS = 8  # random patterns, of which the strongest is improved
_REREAD_EVERY = 16  # trials between readings of the best pattern, which follow drift


class Search(Protocol):
    """What `focus` asks of a search. Each pattern that it gives is read and then recorded."""

    def next_pattern(self) -> Codes | None:
        """Each surface's `[layers, rows, cols]`, or None if more readings would gain little."""

    def record(self, codes: Codes, response: np.ndarray) -> None:
        """Take the reading of `codes`: complex `[tones, rx, tx]`, or magnitudes without phase."""

    def best(self) -> Codes:
        """The pattern that is expected to be strongest. It need not have been read."""


def search_for(layout: Layout, readings: int, has_phase: bool, seed: int) -> Search:
    """The search that suits a bench.

    Args:
        layout: The bench's layout.
        readings: The most patterns that the search will be asked for, at least 1.
        has_phase: Whether the responses have a true phase.
        seed: Fixes the patterns.
    """
    if suits(layout):
        return PathSearch(layout, readings, has_phase, seed)
    return GreedySearch(layout, readings, seed)


class GreedySearch:
    """Changes one control at a time, and keeps each change that raises the power.

    It assumes nothing about the channel. With too few readings to try every control, it changes
    runs of neighbouring controls together.
    """

    def __init__(self, layout: Layout, readings: int, seed: int) -> None:
        self._layout, self._rng = layout, stream(seed, "greedy search")
        specs = layout.surfaces.values()
        self._levels = np.concatenate([np.full(s.control_count, s.levels) for s in specs])
        self._best = self._rng.integers(self._levels)
        self._trials = self._climb(readings)
        self._next: np.ndarray | None = next(self._trials)

    def next_pattern(self) -> Codes | None:
        return None if self._next is None else self._codes(self._next)

    def record(self, codes: Codes, response: np.ndarray) -> None:
        try:
            self._next = self._trials.send(mean_power(response))
        except StopIteration:
            self._next = None

    def best(self) -> Codes:
        return self._codes(self._best)

    def _climb(self, readings: int) -> Generator[np.ndarray, float, None]:
        """Yields the codes of all controls `[controls]`, and is sent their power."""
        starts, best_power = min(_STARTS, 1 + readings // 8), -1.0
        for _ in range(starts):
            trial = self._rng.integers(self._levels)
            if (power := (yield trial)) > best_power:
                self._best, best_power = trial, power
        most_levels = int(self._levels.max())
        # Turns of the cell table to try, as shares of it. Later passes take finer ones.
        turns = [1 / 2] if most_levels == 2 else [1 / 2, 1 / 4, -1 / 4]
        affordable = (readings - starts) * _REREAD_EVERY // (_REREAD_EVERY + 1) // len(turns)
        controls = np.arange(len(self._levels))
        groups = np.array_split(controls, np.clip(affordable, 1, len(controls)))
        trials = 0
        while True:
            improved = False
            for group in (groups[index] for index in self._rng.permutation(len(groups))):
                for turn in turns:
                    trial, levels = self._best.copy(), self._levels[group]
                    step = (np.sign(turn) * np.ceil(abs(turn) * levels)).astype(int)
                    trial[group] = (trial[group] + step) % levels
                    if (power := (yield trial)) > best_power:
                        self._best, best_power, improved = trial, power, True
                    if (trials := trials + 1) % _REREAD_EVERY == 0:
                        best_power = yield self._best
            if (finest := abs(turns[-1])) * most_levels > 1 and finest > 1 / 32:
                turns = [finest / 2, -finest / 2]
            elif not improved:
                return

    def _codes(self, controls: np.ndarray) -> Codes:
        specs = self._layout.surfaces
        parts = np.split(controls, np.cumsum([s.control_count for s in specs.values()])[:-1])
        return self._layout.checked(
            {name: s.to_cells(part) for (name, s), part in zip(specs.items(), parts, strict=True)}
        )


class ListSearch:
    """Reads each of a batch of patterns once, for a board that can show no others."""

    def __init__(self, patterns: Codes) -> None:
        self._patterns, self._powers = patterns, list[float]()

    def next_pattern(self) -> Codes | None:
        done = len(self._powers)
        return take(self._patterns, done) if done < count(self._patterns) else None

    def record(self, codes: Codes, response: np.ndarray) -> None:
        self._powers.append(mean_power(response))

    def best(self) -> Codes:
        return take(self._patterns, int(np.argmax(self._powers or [0])))


def mean_power(response: np.ndarray) -> float:
    """What a search raises: the mean squared magnitude over all tones and ports."""
    return float(np.mean(np.abs(response) ** 2))
