"""Precoders and combiners on a channel: the kernel that they make, and the noise that they add.

The leading axes of every matrix here are `[states, in_channels, parts]`, or broadcast to them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from hil.channels.seam import Noisy
from hil.layers.conv.schedule import Schedule

TINY = 1e-24


def power_of(values: Tensor) -> Tensor:
    """The squared magnitudes."""
    return values.real.square() + values.imag.square() if values.is_complex() else values.square()


def in_parts(values: Tensor, schedule: Schedule) -> Tensor:
    """`[channels, taps, n]` to `[channels, parts, width, n]`. Zeros fill the last part."""
    if spare := schedule.parts * schedule.width - schedule.taps:
        values = functional.pad(values, (0, 0, 0, spare))
    return values.unflatten(1, (schedule.parts, schedule.width))


def moments_of(patches: Tensor) -> Tensor:
    """The mean outer product `[channels, parts, width, width]` of patches that are in parts."""
    return (patches @ patches.mH / patches.shape[-1]).to(torch.complex64)


def by_carrier(by_tone: Tensor, schedule: Schedule) -> Tensor:
    """`[states, tones, a, b]`, for each input channel from the tone that carries it."""
    if schedule.tones > 1:
        by_tone = by_tone[
            :, torch.arange(schedule.in_channels, device=by_tone.device) % schedule.tones
        ]
    return by_tone[:, :, None]


def receiver_noise(channel: Noisy, sent_power: Tensor, schedule: Schedule) -> Tensor:
    """The noise `[..., listeners]` on each carrier, under `sent_power` `[...]`."""
    spare = -schedule.in_channels % schedule.tones
    sent = functional.pad(sent_power.mT, (0, spare)).unflatten(-1, (-1, schedule.tones, 1))
    noise = channel.noise(sent).expand(*sent.shape[:-1], schedule.rx).flatten(2, 3)
    return noise[:, :, : schedule.in_channels, : schedule.listeners].transpose(1, 2)


@dataclass(frozen=True)
class Transceiver:
    """What both ends apply. `power` is a share of the power limit."""

    schedule: Schedule
    precoder: Tensor  # [..., tx, width]
    combiner: Tensor  # [..., outputs, listeners]
    power: float = 1.0

    def levels(self, moments: Tensor) -> tuple[Tensor, Tensor]:
        """What the transmitter divides each carrier's power by, and the power that it then sends.

        The paper bounds the precoder's norm, for inputs of unit power. Neighbouring pixels are
        alike, so a precoder within that bound can still send `width` times more. Both limits hold.
        The receiver multiplies the level back in: inputs that grow bring more noise with them.
        """
        gram = self.precoder.mH @ self.precoder
        sent = (gram * moments.mT).real.sum((-2, -1))
        input_power = moments.diagonal(0, -2, -1).real.sum((-2, -1)) / self.schedule.taps
        bound = gram.diagonal(0, -2, -1).real.sum(-1) * input_power[:, None]
        level = torch.maximum(sent, bound).clamp_min(TINY) / self.power
        return level, sent / level

    def kernel(self, response: Tensor) -> Tensor:
        """`[out, in, taps]`, or `[in, taps]` if separable, on the `response` of each carrier."""
        parts = self.combiner @ (response @ self.precoder)
        kernel = parts.permute(0, 3, 1, 2, 4).flatten(0, 1).flatten(2)[..., : self.schedule.taps]
        return kernel[0] if self.schedule.scheme.separable else kernel

    def covariance(self, channel: Noisy, moments: Tensor) -> Tensor:
        """That of the noise at one pixel of the outputs; only its diagonal if that is all of it."""
        level, sent = self.levels(moments)
        noise = level[..., None] * receiver_noise(channel, sent.detach(), self.schedule)
        if self.schedule.outputs > 1:
            weighted = self.combiner * noise[..., None, :]
            left, right = (m.movedim(3, 0).flatten(1) for m in (weighted, self.combiner))
            return left @ right.mH
        variance = (power_of(self.combiner[..., 0, :]) * noise).sum((2, 3))
        return variance[0] if self.schedule.scheme.separable else variance.sum(1)

    def received_power(self, response: Tensor, moments: Tensor) -> Tensor:
        """The signal's mean power on one carrier at one receive antenna."""
        arriving = response @ self.precoder
        power = (arriving @ moments * arriving.conj()).real.sum(-1).mean(-1)
        return (power / self.levels(moments)[0]).mean()
