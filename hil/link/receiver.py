"""Reading a located frame: the channel from its pilots, and its payload as it arrived."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from hil.link.frame import LEVEL, PREAMBLE_SAMPLES, Frame
from hil.link.grid import PREFIX_SAMPLES
from hil.link.payload import is_intact, through
from hil.link.reading import FrameError, Reading

_EARLY_SAMPLES = PREFIX_SAMPLES // 2  # the window sits mid-prefix, clear of both symbol edges
_MAX_CHANGE = 0.02  # of the channel's power, between the two ends of a frame


@dataclass(frozen=True)
class Demodulated:
    """Every OFDM symbol of a frame `[symbols, tones, rx]`, and what lies between their tones."""

    frame: Frame
    values: np.ndarray
    quiet: np.ndarray  # [rx, symbols, bins], the power in the bins that hold only noise

    @classmethod
    def of(cls, frame: Frame, samples: np.ndarray, start: int) -> "Demodulated":
        """Demodulate the frame whose preamble begins at `start` in `samples` `[rx, n]`."""
        grid = frame.grid
        body = samples[:, start + PREAMBLE_SAMPLES : start + frame.samples.shape[1]]
        windows = body.reshape(len(samples), frame.symbols, -1)[..., _EARLY_SAMPLES:]
        scale = math.sqrt(grid.tones) / (LEVEL * frame.gain * grid.fft_size)
        spectra = fft.fft(windows[..., : grid.fft_size]) * scale
        early = np.exp(2j * np.pi * grid.bins * (PREFIX_SAMPLES - _EARLY_SAMPLES) / grid.fft_size)
        quiet = np.abs(spectra[..., grid.quiet_bins]) ** 2
        return cls(frame, (spectra[..., grid.bins] * early).transpose(1, 2, 0), quiet)

    def estimates(self) -> np.ndarray:
        """The channel from each pilot block `[ends, blocks, tones, rx, tx]`."""
        pilots = self.frame.pilots
        count = self.frame.blocks * self.frame.tx
        received = np.stack([self.values[:count], self.values[-count:]])
        return np.einsum(
            "ebstr,ebstx->ebtrx", received.reshape(*pilots.shape[:4], -1), pilots.conj()
        )

    def offset(self, ports: slice) -> float:
        """The carrier offset left between pilot blocks, in cycles a sample, as `ports` see it."""
        estimates = self.estimates()[..., ports, :]
        turn = np.angle(np.vdot(estimates[:, :-1], estimates[:, 1:]))
        return float(turn) / (2 * np.pi * self.frame.tx * self.frame.grid.symbol_samples)

    def straightened(self, ports: slice) -> "Demodulated":
        """Without the steady turn of each tone from end to end, which separate clocks cause."""
        head, tail = self.estimates().mean(axis=1)
        turn = np.angle((tail * head.conj())[:, ports].sum(axis=(1, 2)))
        frame = self.frame
        if frame.uses:
            turn += 2 * np.pi * self._whole_turns(head, turn)
        position = np.arange(frame.symbols) - (frame.symbols - 1) / 2
        ramp = np.outer(position / (frame.symbols - frame.blocks * frame.tx), turn)
        return replace(self, values=self.values * np.exp(-1j * ramp)[..., None])

    def _whole_turns(self, head: np.ndarray, turn: np.ndarray) -> np.ndarray:
        """The whole turns `[tones]` between the two ends, whose pilots show only the rest, `turn`.

        The count is the one under which the symbols best match those that were sent.
        """
        frame = self.frame
        pilots = frame.blocks * frame.tx
        span = frame.symbols - pilots
        position = (np.arange(frame.symbols) - (pilots - 1) / 2) / span
        match = (self.values * through(head, frame.sent).conj()).sum(axis=2)
        match *= np.exp(-1j * np.outer(position, turn))
        match[:pilots] += match[span:]  # whole turns leave the two ends alike
        turns = fft.fftfreq(span, 1 / span)
        scores = fft.fft(match[:span], axis=0) * np.exp(-2j * np.pi * turns * position[0])[:, None]
        return turns[scores.real.argmax(axis=0)]

    def reading(self, time_s: float) -> Reading:
        """The result, unless the two ends of the frame saw different channels."""
        frame, noise_power = self.frame, self.quiet.mean(axis=(1, 2))
        head, tail = self.estimates().mean(axis=1)
        response = _agreed(head, tail, noise_power.mean() / frame.blocks)
        first = frame.blocks * frame.tx
        return Reading(response, self.values[first : first + frame.uses], noise_power, time_s)

    def checked(self, time_s: float) -> Reading:
        """`reading`, unless its payload was spoiled on the way."""
        reading = self.reading(time_s)
        if self.frame.uses and not is_intact(self.frame, reading, self.quiet):
            raise FrameError("distorted")
        return reading


def averaged(frame: Frame, one: Reading, other: Reading) -> Reading:
    """The sounding from two repetitions of `frame`, unless they saw different channels."""
    noise_power = (one.noise_power + other.noise_power) / 2
    response = _agreed(one.response, other.response, noise_power.mean() / (2 * frame.blocks))
    return replace(one, response=response, noise_power=noise_power)


def _agreed(one: np.ndarray, other: np.ndarray, noise_power: float) -> np.ndarray:
    """The mean of two estimates of one channel, with `noise_power` in each of their values."""
    mean, change = (one + other) / 2, one - other
    by_chance = 2 * noise_power * (mean.size + 10 * math.sqrt(mean.size))
    if not np.vdot(change, change).real <= _MAX_CHANGE * np.vdot(mean, mean).real + by_chance:
        raise FrameError("broken")
    return mean
