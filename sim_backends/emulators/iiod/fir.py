"""An AD936x's programmable FIR filter: its effect on the level and on the range of sample rates."""

import re
from collections.abc import Callable

from hil.sim_backends.emulators.iiod.tree import Attribute, Value, refusal

_MIN_RATE_HZ = 2_083_333  # without decimation
_MAX_CLOCK_HZ = 122_880_000  # of the filter's fast side
_UNIT_TAP = 2**15


class Fir:
    """Calls `toggled` when it is turned on or off."""

    def __init__(self, toggled: Callable[[], None]) -> None:
        self._on, self._toggled = Value(0), toggled
        self._taps, self._factor, self._tx_gain = 0, 1, 1.0

    @property
    def tx_gain(self) -> float:
        """The transmit amplitude's gain in the passband."""
        return self._tx_gain if float(self._on) else 1.0

    @property
    def rates_hz(self) -> tuple[int, int]:
        """The lowest and the highest sample rate that the filter allows as it is now."""
        factor = self._factor if float(self._on) else 1
        return _MIN_RATE_HZ // factor, _MAX_CLOCK_HZ // factor

    def switch(self) -> Attribute:
        def write(text: str) -> None:
            if text not in ("0", "1"):
                raise refusal()
            if text != str(self._on):
                self._on.set(text)
                self._toggled()

        return Attribute(lambda: self._on, write)

    def config(self) -> Attribute:
        return Attribute(self._summary, self._load)

    def _load(self, text: str) -> None:
        if not (header := re.search(r"TX \d GAIN (0|-6) INT ([124])", text)):
            raise refusal()
        taps = [int(line.partition(",")[0]) for line in text.splitlines() if "," in line]
        self._taps, self._factor = len(taps), int(header[2])
        # Interpolation puts zeros between the samples, which divides the level by its factor.
        self._tx_gain = sum(taps) / _UNIT_TAP / self._factor / (2 if int(header[1]) else 1)

    def _summary(self) -> str:
        size = f"{self._taps},{self._factor if self._taps else 0}"
        return f"FIR Rx: {size} Tx: {size}"
