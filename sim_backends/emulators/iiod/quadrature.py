"""An AD936x's two quadrature corrections, and when the kernel's `ad9361.c` renews them."""

from collections.abc import Callable

from hil.sim_backends.emulators.iiod.tree import Attribute, Value

_VALID_HZ = 100e6  # the kernel calibrates again after a longer retune
_STALE_IMAGE = 0.05  # made up: the amplitude of the image that an outdated correction leaves
_PHASE_WORD = 21


class TxCalibration:
    """The transmit calibration, which sends a tone from every port of the chip.

    The kernel powers the oscillator up for it if need be. `tones_hz` lists the carrier of each
    calibration since the board finished starting.
    """

    def __init__(self, lo_hz: Callable[[], float]) -> None:
        self.tones_hz: list[float] = []
        self._lo_hz, self._mode = lo_hz, "auto"
        self._valid_at_hz = self._last_retune_hz = lo_hz()

    @property
    def image(self) -> float:
        """The relative amplitude of the image that the correction fails to remove."""
        return _STALE_IMAGE * (abs(self._lo_hz() - self._valid_at_hz) > _VALID_HZ)

    def attribute(self) -> Attribute:
        """`calib_mode`, which ignores a word that it does not know."""

        def write(text: str) -> None:
            if text in ("auto", "manual", "manual_tx_quad"):
                self._mode = text
            elif text.startswith("tx_quad"):
                self._run()

        return Attribute(lambda: self._mode.replace("quad", f"quad {_PHASE_WORD}"), write)

    def on_filter_change(self) -> None:
        """Called for a new bandwidth, sample rate or FIR state. `manual` does not stop this one."""
        if self._mode != "manual_tx_quad":
            self._run()

    def on_retune(self) -> None:
        if self._mode == "auto" and abs(self._lo_hz() - self._last_retune_hz) > _VALID_HZ:
            self._last_retune_hz = self._lo_hz()
            self._run()

    def _run(self) -> None:
        self._valid_at_hz = self._lo_hz()
        self.tones_hz.append(self._valid_at_hz)


class RxTracking:
    """The receive correction. It follows the oscillator while `enabled`, and then stays put."""

    def __init__(self, lo_hz: Callable[[], float]) -> None:
        self.enabled = Value(1, self.on_retune)
        self._lo_hz, self._valid_at_hz = lo_hz, lo_hz()

    @property
    def image(self) -> float:
        """The relative amplitude of the image that the correction fails to remove."""
        return _STALE_IMAGE * (abs(self._lo_hz() - self._valid_at_hz) > _VALID_HZ)

    def on_retune(self) -> None:
        if float(self.enabled):
            self._valid_at_hz = self._lo_hz()
