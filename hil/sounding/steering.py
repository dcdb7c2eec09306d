"""Choosing a small budget of power probes from the readings so far.

Fewer random patterns than cells tell nearly nothing from power alone. Beams that close in on the
strongest path do.
"""

import numpy as np

from hil.calibration.fitting.data import Part, parts
from hil.calibration.measurements import Measurements
from hil.calibration.paths import search
from hil.common.layout import Codes, Layout, count, take
from hil.common.seeds import stream

_RANDOM_FIRST = 8  # the reference and the repeated patterns are among these
_PROBES_A_CELL = 1.25


def is_worthwhile(layout: Layout, probes: int) -> bool:
    """Whether so many probes of power alone are better steered than drawn at random."""
    untied = all(spec.tied is None for spec in layout.surfaces.values())
    return untied and search.suits(layout) and probes <= _PROBES_A_CELL * layout.control_count


class Steering:
    """Overwrites each pattern of the batch `codes`, in order, just before it is first measured.

    Only the readings that a fit trains on steer it, so that the others still score the twin fairly.
    """

    def __init__(self, layout: Layout, codes: Codes, seed: int) -> None:
        ((self._name, self._spec),) = layout.surfaces.items()
        self._codes, self._rng = codes[self._name], stream(seed, "steering")
        self._search = search.PathSearch(layout, count(codes) * 4 // 5, False, seed)
        self._parts = parts(count(codes))
        self._chosen, self._learned = _RANDOM_FIRST, 0

    def carry_on(self, earlier: Measurements) -> None:
        firsts = np.unique(earlier.pattern, return_index=True)[1][: len(self._codes)]
        self._codes[: len(firsts)] = earlier.codes[self._name][firsts]
        self._chosen = max(self._chosen, len(firsts))

    def choose(self, index: int, so_far: Measurements) -> None:
        if index < self._chosen:
            return
        for row in np.unique(so_far.pattern, return_index=True)[1][self._learned :]:
            if self._parts[self._learned] == Part.TRAIN:
                self._search.record(take(so_far.codes, row), np.abs(so_far.response[row]))
            self._learned += 1
        pattern = self._search.informative_pattern()[self._name]
        while (self._codes[:index] == pattern).all((1, 2, 3)).any():
            pattern.flat[self._rng.integers(pattern.size)] = self._rng.integers(self._spec.levels)
        self._codes[index], self._chosen = pattern, index + 1
