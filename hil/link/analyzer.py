"""Sounding with a network analyzer in place of the radios."""

import numpy as np

from hil.common.errors import InputError
from hil.drivers.contracts import Analyzer, Clock
from hil.link.reading import Coherence, Position, Reading


class AnalyzerLink:
    """Sweeps the link's tones. An analyzer is coherent by construction, and sends no data."""

    coherence: Coherence = "shared clock"

    def __init__(self, analyzer: Analyzer, frequencies_hz: np.ndarray, clock: Clock) -> None:
        self._analyzer, self._frequencies_hz, self._clock = analyzer, frequencies_hz, clock

    def acquire(self) -> None:
        """There is nothing to lock on to."""

    def mute(self) -> None:
        self._analyzer.mute()

    def listen(self, symbols: np.ndarray | None, position: Position) -> Reading:
        return self.exchange(symbols)

    def exchange(self, symbols: np.ndarray | None = None) -> Reading:
        if symbols is not None:
            raise InputError("an analyzer can only sound; sending symbols needs a radio")
        time_s = self._clock.now_s()
        response = self._analyzer.sweep(self._frequencies_hz)
        tones, rx, _ = response.shape
        return Reading(response, np.zeros((0, tones, rx), complex), np.zeros(rx), time_s)
