"""The sensors' packets through a channel, each in a slot of its own, under chosen patterns."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hil.calibration.states import States, SurfaceState
from hil.channels.seam import (
    Channel,
    Fades,
    Forecasts,
    Knows,
    Noisy,
    beneath,
    capability,
    symbol_power,
)
from hil.common.seeds import stream
from hil.link.reading import FrameError
from hil.planning.budget import Budget
from hil.planning.packets import packet_error
from hil.systems.lola.codes import PacketCode
from hil.systems.lola.settings import LolaSettings

_FADES = 256
_SILENT_USES = 8192
_VALUES_AT_ONCE = 2**22
_TINY = 1e-30


def lengths_of(budget: Budget, code: PacketCode | None) -> range:
    """Every length that fills its slot, fits the deadline, and that the code can give."""
    longest = min(budget.longest(), code.longest) if code else budget.longest()
    return range(budget.filled(code.shortest if code else 1), longest + 1, budget.tones)


class Stopwatch(Counter[str]):
    """The host's seconds, by what it spent them on."""

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        started_s = time.perf_counter()
        yield
        self.update({part: time.perf_counter() - started_s})


@dataclass(frozen=True)
class PatternPlan:
    """Which of `states` the surfaces hold: `choice` is `[cases, sensors]`.

    Rounds take the cases in turn. Slots take the sensors, which are the transmit ports, in turn.
    """

    name: str
    states: States
    choice: np.ndarray

    def state(self, index: int, copies: int = 1) -> States:
        rows = [index] * copies
        return {
            name: SurfaceState(s.response[rows], None if s.codes is None else s.codes[rows])
            for name, s in self.states.items()
        }


class Uplink:
    """`patterns` on a channel that was sounded under them. Without a `code`, losses are drawn."""

    _noise_power: float

    def __init__(
        self,
        settings: LolaSettings,
        budget: Budget,
        code: PacketCode | None,
        patterns: PatternPlan,
        channel: Channel,
    ) -> None:
        self.settings, self.budget, self.patterns = settings, budget, patterns
        self.lengths = lengths_of(budget, code)
        self.code = None if capability(channel, Forecasts) else code  # a twin only forecasts
        self.cases, self.sensors = patterns.choice.shape
        self.host = Stopwatch()
        self._layout, self._amplitude = channel.layout, 10 ** (settings.power_db / 20)
        self._device = next(iter(patterns.states.values())).response.device
        self._pilots = 1j ** torch.from_numpy(stream(0, "pilots").integers(4, size=settings.pilots))
        self._sound(beneath(channel))

    @property
    def snr_db(self) -> np.ndarray:
        """Each sensor's, as the steady SNR with the same mean capacity."""
        return 10 * np.log10(np.expm1(np.log1p(self._snr).mean((0, 2))))

    @property
    def snr(self) -> float:
        """The same over all sensors, as a ratio: the one SNR that the paper's rules take."""
        return float(np.expm1(np.log1p(self._snr).mean()))

    def approximate_errors(self, length: int) -> np.ndarray:
        """The normal approximation `[cases, sensors]`, at the sounded SNRs."""
        return packet_error(length, self.settings.packet_bits, self._snr).mean(2)

    def places(self, rounds: np.ndarray, slots: int) -> tuple[np.ndarray, np.ndarray]:
        """The case and the sensor of each packet, which broadcast to `[rounds, slots]`."""
        return rounds[:, None] % self.cases, np.arange(slots) % self.sensors

    def send(
        self, channel: Channel, rounds: np.ndarray, levels: np.ndarray, length: int, on: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`levels` `[rounds, slots, features]` as decoded, and which packets passed their CRC.

        Only the slots that are `on` carry a packet.
        """
        assert self.code
        cases, sensors = (
            np.broadcast_to(x, on.shape)[on] for x in self.places(rounds, on.shape[1])
        )
        heard, passed = np.zeros_like(levels), np.zeros_like(on)
        if not on.any():
            return heard, passed
        shifts = np.arange(self.settings.bits)
        with self.host.timing("coding and decoding"):
            bits = torch.from_numpy(levels[on][..., None] >> shifts & 1).flatten(1).float()
            symbols = self.code.encode(bits, length)
        with self.host.timing("frames and radios"):
            received, reached = self._carry(channel, symbols, cases, sensors)
        with self.host.timing("coding and decoding"):
            bits, checked = self.code.decode(*self._equalised(received, cases, sensors))
            heard[on] = (bits.long().numpy().reshape(len(bits), -1, len(shifts)) << shifts).sum(2)
        passed[on] = checked.numpy() & reached
        return heard, passed

    def _sound(self, air: Channel) -> None:
        assert isinstance(air, Knows)
        used, places = np.unique(self.patterns.choice, return_inverse=True)
        copies = _FADES if capability(air, Fades) else 1
        heard = torch.stack(
            [air.response(self.patterns.state(index, copies)) for index in used]
        ).cpu()
        if (heard == heard[:, :1]).all():
            heard = heard[:, :1]
        # [cases, sensors, fades, tones, rx]
        heard = heard[places.reshape(self.cases, -1), ..., np.arange(self.sensors)]
        if isinstance(air, Noisy):
            sent = torch.full((air.layout.tones, 1), self._amplitude**2, device=self._device)
            self._noise_power = float(air.noise(sent).mean())
        else:
            shape = (1, -(-_SILENT_USES // air.layout.tones), air.layout.tones, air.layout.tx)
            loudest = int(self.patterns.choice.flat[int(heard.abs().sum((2, 3, 4)).argmax())])
            silence = air(self.patterns.state(loudest), torch.zeros(shape, dtype=torch.complex64))
            self._noise_power = float(silence.abs().square().mean())
        by_tone = heard.abs().double().square().sum(4).numpy() * self._amplitude**2
        snr = np.expm1(np.log1p(by_tone / max(self._noise_power, _TINY)).mean(3))
        # To a thousandth of a decibel, or single precision would tip a rule's rounding.
        self._snr = 10 ** np.log10(snr.clip(1e-10, 1e20)).round(4)
        self._by_tone = heard[:, :, 0] if air.layout.tones > 1 else torch.ones_like(heard[:, :, 0])

    def _carry(
        self, channel: Channel, symbols: Tensor, cases: np.ndarray, sensors: np.ndarray
    ) -> tuple[Tensor, np.ndarray]:
        """Each slot as it arrived, `[packets, uses, rx]`, and whether its frame was found."""
        tones, rx, tx = self._layout.shape
        slots = torch.cat([self._pilots.to(symbols).expand(len(symbols), -1), symbols], 1)
        received = torch.zeros((*slots.shape, rx), dtype=slots.dtype)
        reached, states = np.ones(len(slots), bool), self.patterns.choice[cases, sensors]
        for index in np.unique(states):
            own = np.flatnonzero(states == index)
            pieces = math.ceil(len(own) * slots.shape[1] * max(tx, rx) / _VALUES_AT_ONCE)
            for rows in np.array_split(own, min(pieces, len(own))):
                ports = torch.eye(tx)[sensors[rows], None, None]
                sent = self._amplitude * slots[rows].view(len(rows), -1, tones, 1) * ports
                # A short batch of QAM can pass the power limit by chance.
                sent /= symbol_power(sent).mean().clamp_min(1).sqrt()
                try:
                    arrived = channel(self.patterns.state(index), sent.to(self._device))
                    received[rows] = arrived.flatten(1, 2).cpu()
                except FrameError as error:
                    if not (error.faint and self.patterns.name == "unfocused"):  # it may be a null
                        raise
                    reached[rows] = False
        return received, reached

    def _equalised(
        self, received: Tensor, cases: np.ndarray, sensors: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """The packets' symbols, combined over the antennas, and the noise in each.

        A packet's own pilots give its gain. The shape over the tones is known from the sounding.
        """
        pilots, tones = len(self._pilots), self._layout.tones
        shape = self._by_tone[cases, sensors].repeat(1, received.shape[1] // tones, 1)
        known = shape[:, :pilots] * self._pilots.to(shape)[:, None]
        energy = known.abs().square().sum(1, keepdim=True) + _TINY
        gains = (known.conj() * received[:, :pilots]).sum(1, keepdim=True) / energy
        response = gains * shape[:, pilots:] / self._noise_power**0.5
        snr = response.abs().square().sum(2) + 1e-9
        combined = (response.conj() * received[:, pilots:]).sum(2) / self._noise_power**0.5
        return combined / snr, (1 + 1 / pilots) / snr
