"""What one exchange over the air gives, and the interface of whatever performs one."""

from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from hil.common.errors import RunError

Coherence = Literal["shared clock", "reference channel", "none"]
Fault = Literal["lost", "weak", "clipped", "overflow", "broken", "jammed", "distorted", "stalled"]
Position = tuple[int, int]  # the step of the transmit switches, and of the receive switches

_REMEDIES: dict[Fault, str] = {
    "lost": "no frame was found; check the cables, the antennas, the frequency and the gains",
    "weak": "the signal is below link.min_snr_db; raise tx_gain_db or shorten the path",
    "clipped": "the receiver clips; lower rx_gain_db",
    "overflow": "the receiver drops samples; lower sample_rate_hz or link.burst_symbols",
    "broken": "the channel changes within a frame; raise the surface's settle_s",
    "jammed": "the noise has risen tenfold since the radios locked on; look for another "
    "transmitter in the band, or change frequency_hz",
    "distorted": "the symbols do not arrive as the pilots predict. The phase wanders, samples are "
    "lost, an amplifier saturates or another transmitter interferes; lower link.burst_symbols "
    "or the gains",
    "stalled": "the computer keeps pausing as a capture begins, so its phase is unknown; close "
    "other programs",
}


class FrameError(RunError):
    """A frame that must not be taken for data."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault, self.device = fault, ""  # the receiver, once a session has given up
        self.faint = fault in ("lost", "weak")  # as a null of the channel would be

    def __str__(self) -> str:
        return f"{self.device}: {self.fault} frame: {_REMEDIES[self.fault]}".removeprefix(": ")


@dataclass(frozen=True)
class Reading:
    """One exchange. A radio's values are in receiver full scales per unit transmitted symbol."""

    response: np.ndarray  # complex [tones, rx, tx], from the pilots
    symbols: np.ndarray  # complex [uses, tones, rx], as received
    noise_power: np.ndarray  # [rx], in one received symbol; 0 where the instrument cannot tell
    time_s: float
    drift: complex = 1.0  # the common gain that has been divided out

    def audible(self, min_snr_db: float) -> bool:
        """Whether the mean over tones and ports stands `min_snr_db` above the noise."""
        power = np.vdot(self.response, self.response).real / self.response.size
        return bool(power >= self.noise_power.mean() * 10 ** (min_snr_db / 10))

    def ports(self, rx: slice | np.ndarray) -> "Reading":
        """The part that some receive ports heard."""
        return replace(
            self,
            response=self.response[:, rx],
            symbols=self.symbols[..., rx],
            noise_power=self.noise_power[rx],
        )

    def divided(self, gain: complex | np.ndarray) -> "Reading":
        """The reading with a gain, one for all or one a tone, taken out."""
        by_tone = np.asarray(gain).reshape(-1, 1)
        return Reading(
            self.response / by_tone[..., None],
            self.symbols / by_tone,
            self.noise_power / (np.vdot(by_tone, by_tone).real / len(by_tone)),
            self.time_s,
            self.drift,
        )


class Path(Protocol):
    """A way through the air as the surfaces now stand: one instrument's, or that switched."""

    @property
    def coherence(self) -> Coherence: ...

    def acquire(self) -> None:
        """Lock on, while the surfaces hold still, and find out whether phase can be trusted."""

    def mute(self) -> None:
        """Fall silent until the next exchange."""

    def exchange(self, symbols: np.ndarray | None = None) -> Reading:
        """Sound the channel, and send `symbols` `[uses, tones, tx]` if there are any."""


class Link(Path, Protocol):
    """One instrument's way through the air, which switches may fan out."""

    def listen(self, symbols: np.ndarray | None, position: Position) -> Reading | None:
        """An exchange with the switches at `position`, however weak. None if nothing is heard."""
