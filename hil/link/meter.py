"""Sounding with a power meter, and perhaps a signal generator, in place of the radios."""

import numpy as np

from hil.common.errors import DeviceError, InputError
from hil.drivers.contracts import Checks, Clock, Meter, Source
from hil.link.reading import Coherence, Position, Reading


class ToneLost(DeviceError):
    """Our source's tone went off or changed during every try at a reading."""


class MeterLink:
    """Reads one level. Its response is the square root of that power: of milliwatts, for dBm.

    Without a `source`, the meter hears a transmitter that is not ours. With one, a reading during
    which the tone did not hold is taken again, up to `retries` times.
    """

    coherence: Coherence = "none"

    def __init__(
        self, meter: Meter, source: Source | None, source_name: str, clock: Clock, retries: int
    ) -> None:
        self._meter, self._source, self._source_name = meter, source, source_name
        self._clock, self.retries = clock, retries

    def acquire(self) -> None:
        """There is nothing to lock on to."""

    def mute(self) -> None:
        if self._source:
            self._source.mute()

    def listen(self, symbols: np.ndarray | None, position: Position) -> Reading:
        return self.exchange(symbols)

    def exchange(self, symbols: np.ndarray | None = None) -> Reading:
        if symbols is not None:
            raise InputError("a meter reads only power; sending symbols needs a radio")
        for _ in range(self.retries + 1):
            # Every time, since a meter reads its floor without complaint if the tone was muted.
            if self._source:
                self._source.transmit()
            time_s = self._clock.now_s()
            response = np.full((1, 1, 1), 10 ** (self._meter.read() / 20), complex)
            if not isinstance(self._source, Checks) or self._source.check():
                return Reading(response, np.zeros((0, 1, 1), complex), np.zeros(1), time_s)
        raise ToneLost(
            f"{self._source_name}: its tone keeps going off or changing; check its supply and its "
            "cable, and that no other program controls it"
        )
