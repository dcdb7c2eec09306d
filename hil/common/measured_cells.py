"""A unit cell's measured states: their response between frequencies, and the best few of many."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from hil.common.errors import InputError

_ONE_FREQUENCY_WITHIN = 0.01  # a table of one frequency serves a carrier within this share of it
_ROUNDING = 1e-9


@dataclass(frozen=True)
class MeasuredCells:
    """The states of a cell table, in the order of their codes.

    Attributes:
        path: The file, for messages.
        responses: Complex `[frequencies, states]`, with one row if no frequency is stated.
        frequencies_hz: Ascending `[frequencies]`, or None.
        dac_words: Integer `[states]`: what a board is sent for each, or None.
        bias_v: `[states]`, or None.
    """

    path: Path
    responses: np.ndarray
    frequencies_hz: np.ndarray | None = None
    dac_words: np.ndarray | None = None
    bias_v: np.ndarray | None = None

    def __len__(self) -> int:
        return self.responses.shape[1]

    def at(self, frequency_hz: float | None) -> np.ndarray:
        """Each state's response `[states]` at a carrier, which must lie in the measured range."""
        known_hz = self.frequencies_hz
        if known_hz is None or (frequency_hz is None and len(known_hz) == 1):
            return self.responses[0]
        measured = " to ".join(dict.fromkeys(f"{hz / 1e9:.9g}" for hz in known_hz[[0, -1]]))
        if frequency_hz is None:
            raise InputError(f"{self.path}: it covers {measured} GHz, so give the frequency")
        slack = _ONE_FREQUENCY_WITHIN if len(known_hz) == 1 else _ROUNDING
        if not known_hz[0] * (1 - slack) <= frequency_hz <= known_hz[-1] * (1 + slack):
            raise InputError(
                f"{self.path}: the cells were measured at {measured} GHz, so their response at "
                f"{frequency_hz / 1e9:.9g} GHz is not known"
            )
        return self.across(np.array([frequency_hz]))[0]

    def across(self, frequencies_hz: np.ndarray) -> np.ndarray:
        """The responses `[f, states]`, which keep their last value beyond the measured range.

        Magnitude and phase are each linear between two rows. A straight line in the complex plane
        would cut through the circle, and invent a loss.
        """
        known_hz = self.frequencies_hz
        if known_hz is None or len(known_hz) == 1:
            return np.broadcast_to(self.responses[0], (len(frequencies_hz), len(self)))
        place = np.interp(frequencies_hz, known_hz, np.arange(len(known_hz)))
        row = np.minimum(place.astype(int), len(known_hz) - 2)
        share, below, above = (place - row)[:, None], self.responses[row], self.responses[row + 1]
        # A cable's delay turns all states alike, so each goes the way round that the others go.
        steps = above * below.conj()
        common = np.angle(steps.sum(1, keepdims=True))
        turn = common + np.angle(steps * np.exp(-1j * common))
        phase = np.where(below == 0, np.angle(above), np.angle(below) + share * turn * (above != 0))
        return ((1 - share) * np.abs(below) + share * np.abs(above)) * np.exp(1j * phase)

    def reduced(self, most: int, frequency_hz: float | None) -> Self:
        """At most `most` states, spread as widely as possible at the carrier, in their old order.

        The strongest comes first. Each next one is the farthest from all that are chosen.
        """
        if len(self) <= most:
            return self
        responses = self.at(frequency_hz)
        chosen, distance = [int(np.abs(responses).argmax())], np.full(len(self), np.inf)
        while len(chosen) < most:
            distance = np.minimum(distance, np.abs(responses - responses[chosen[-1]]))
            distance[chosen[-1]] = -1
            chosen.append(int(distance.round(12).argmax()))  # so that every machine picks alike
        return self.taken(np.sort(chosen))

    def behind_dac(self, bits: int, low_v: float, high_v: float) -> Self:
        """With the words of a DAC that gives `low_v` for 0 and `high_v` for its largest word.

        Of several states that round to one word, the nearest is kept.
        """
        if self.bias_v is None:
            raise InputError(f"{self.path}: full_scale_v needs one column of volts, as 'Bias (V)'")
        top = 2**bits - 1
        exact = (self.bias_v - low_v) / (high_v - low_v) * top
        words = exact.round().astype(int)
        if (beyond := (words < 0) | (words > top)).any():
            raise InputError(
                f"{self.path}: a DAC from {low_v:g} to {high_v:g} V cannot give "
                f"{self.bias_v[beyond][0]:g} V; correct full_scale_v, or delete such rows"
            )
        nearest_first = np.argsort(np.abs(exact - words), kind="stable")
        kept = nearest_first[np.unique(words[nearest_first], return_index=True)[1]]
        if len(kept) < 2:
            raise InputError(f"{self.path}: all its voltages give one word; check full_scale_v")
        return replace(self, dac_words=words).taken(np.sort(kept))

    def taken(self, states: np.ndarray) -> Self:
        """The states with these indices."""
        return replace(
            self,
            responses=self.responses[:, states],
            dac_words=None if self.dac_words is None else self.dac_words[states],
            bias_v=None if self.bias_v is None else self.bias_v[states],
        )
