"""How one round spends its deadline. Times are exact fractions, since floats lose whole views."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

Mode = Literal["multi-view", "multi-snapshot"]


def exact(value: float) -> Fraction:
    """A number as it was typed: 0.1 is a tenth."""
    return Fraction(f"{value:.12g}")


@dataclass(frozen=True)
class Budget:
    """A round is its sensing, then `sync_s`, then one slot, or with many views a slot for each.

    A slot is `switch_s`, then `pilots` and the packet, filled up to whole symbols of `tones` uses.
    """

    mode: Mode
    deadline_s: Fraction
    sensing_s: Fraction
    rate_hz: Fraction  # channel uses in a second
    max_views: int
    pilots: int = 0
    switch_s: Fraction = Fraction()
    sync_s: Fraction = Fraction()
    tones: int = 1

    def slots(self, views: int) -> int:
        """The packets of a round."""
        return views if self.mode == "multi-view" else min(views, 1)

    def filled(self, length: int) -> int:
        """The longest packet that takes the same slot as one of `length`."""
        return length + -(self.pilots + length) % self.tones

    def times_s(self, length: int, views: int) -> dict[str, Fraction]:
        """What a round of `views` spends on each of its parts."""
        slots = self.slots(views)
        return {
            "sensing": self._sensing_s(views),
            "preamble": self.sync_s,
            "surface_switching": slots * self.switch_s,
            "pilots": slots * self.pilots / self.rate_hz,
            "packets": slots * self.filled(length) / self.rate_hz,
        }

    def latency_ms(self, length: int, views: int) -> float:
        """The whole round, rounded up to a nanosecond so that it would do as a deadline."""
        return math.ceil(sum(self.times_s(length, views).values()) * 10**9) / 1e6

    def longest(self, views: int = 1) -> int:
        """The longest packet that leaves time for `views`; 0 if there is none."""
        slot_s = (self.deadline_s - self.sync_s - self._sensing_s(views)) / self.slots(views)
        symbols = math.floor((slot_s - self.switch_s) * self.rate_hz / self.tones)
        return max(0, symbols * self.tones - self.pilots)

    def views(self, lengths: np.ndarray) -> np.ndarray:
        """The most views that fit with each of `lengths` (equations 17 and 20)."""
        limits: list[int] = []
        shortest = lengths.min(initial=2**62)
        while len(limits) < self.max_views and (limit := self.longest(len(limits) + 1)) >= shortest:
            limits.append(-limit)
        return np.searchsorted(limits, -lengths, side="right")

    def _sensing_s(self, views: int) -> Fraction:
        return self.sensing_s * (1 if self.mode == "multi-view" else views)
