"""The paper's problem 1: precoders, combiners and phases that imitate a given kernel."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hil.channels.seam import Noisy
from hil.common.errors import InputError
from hil.layers.conv.forms import response_of
from hil.layers.conv.schedule import Schedule
from hil.layers.conv.transceiver import (
    TINY,
    Transceiver,
    by_carrier,
    in_parts,
    power_of,
    receiver_noise,
)
from hil.layers.conv.window import Window
from hil.layers.surfaces import SurfaceWeights

_RATE = 0.3
_COMBINER_RMS = 0.1  # like the precoder's entries, so that one learning rate suits both
_BEST_SNR = 1e10  # single precision gives no more, and a twin may know of no noise at all


@dataclass(frozen=True)
class Imitation:
    """How a layer differs from the convolution that it stands for."""

    kernel_error_db: float  # of the kernel's power
    noise_db: float  # of the outputs' power, without the bias

    def __str__(self) -> str:
        return f"kernel error {self.kernel_error_db:.1f} dB, added noise {self.noise_db:.1f} dB"


def dense(convolution: nn.Module) -> tuple[Window, Tensor, Tensor | None]:
    """The window, kernel `[out, in, taps]` and bias of an `nn.Conv2d`, or of two in sequence."""
    layers = list(convolution) if isinstance(convolution, nn.Sequential) else [convolution]
    convs = [layer for layer in layers if isinstance(layer, nn.Conv2d)]
    if (
        not convs
        or len(convs) < len(layers)
        or any(Window.like(c) != Window.of(1) for c in convs[1:])
    ):
        found = ", ".join(type(layer).__name__ for layer in layers)
        raise InputError(
            "give an nn.Conv2d, or an nn.Sequential of one and a pointwise one with nothing "
            f"between them, not {found or 'an empty one'}"
        )
    if own := [type(c).__name__ for c in convs if type(c).forward is not nn.Conv2d.forward]:
        raise InputError(f"{own[0]} has a forward of its own, which a kernel cannot imitate")
    kernel, bias = _ungrouped(convs[0]), _bias(convs[0])
    for conv in convs[1:]:
        mixing = _ungrouped(conv)[..., 0]
        kernel, bias = torch.tensordot(mixing, kernel, 1), mixing @ bias + _bias(conv)
    return Window.like(convs[0]), kernel, bias if any(c.bias is not None for c in convs) else None


def _ungrouped(conv: nn.Conv2d) -> Tensor:
    blocks = conv.weight.detach().flatten(2).unflatten(0, (conv.groups, -1))
    apart = torch.eye(conv.groups, device=blocks.device, dtype=blocks.dtype)
    return (blocks[:, :, None] * apart[:, None, :, None, None]).flatten(2, 3).flatten(0, 1)


def _bias(conv: nn.Conv2d) -> Tensor:
    return conv.weight.new_zeros(conv.out_channels) if conv.bias is None else conv.bias.detach()


def separated(kernel: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest depthwise `[in, taps]` and pointwise `[out, in]` kernels, of unit columns."""
    left, values, right = torch.linalg.svd(kernel.transpose(0, 1), full_matrices=False)
    return values[:, :1] * right[:, 0], left[..., 0].T


def water_filled(sizes: Tensor, gains: Tensor) -> Tensor:
    """The powers, 1 in all, that minimise `sum(sizes**2 / (1 + powers * gains))`.

    Both descend along their last axis.
    """
    weights, floors = sizes.clamp_min(TINY) / gains.sqrt(), 1 / gains
    # The level if only the first so many modes had power. The lowest is the true one.
    levels = (1 + floors.cumsum(-1)) / weights.cumsum(-1)
    return (levels.amin(-1, keepdim=True) * weights - floors).clamp_min(0)


class Problem:
    """`|G H F - W|^2 + E|G n|^2`, summed over the carriers by the power of their inputs.

    For a given `H` the optimum is known: `F` sends the kernel's singular directions over the
    channel's, with water-filled powers, and `G` is the Wiener filter. The phases descend on that.
    """

    def __init__(
        self, kernel: Tensor, schedule: Schedule, channel: Noisy, moments: Tensor, power: float
    ) -> None:
        self._schedule, self._channel, self._moments = schedule, channel, moments
        self._power = power
        rows = in_parts(kernel.reshape(-1, *kernel.shape[-2:]).permute(1, 2, 0), schedule)
        rows = rows.unflatten(3, (schedule.states, -1)).permute(3, 0, 1, 4, 2)
        self._wanted = rows.to(torch.complex128)
        self._input_power = moments.diagonal(0, -2, -1).real.sum((1, 2))[:, None]
        shared = self._wanted * self._input_power[..., None, None].sqrt()
        each = shared.transpose(1, 3) if schedule.shares_precoder else self._wanted
        _, self._sizes, self._directions = torch.linalg.svd(each, full_matrices=False)
        sent = kernel.real.new_full(rows.shape[:3], power)
        noise = receiver_noise(channel, sent, schedule).double() / power
        self._noise = noise[:, : 1 if schedule.tones == 1 else None, :1, :, None]

    @torch.no_grad()
    def solve(self, response: Tensor) -> tuple[Transceiver, Tensor]:
        """The best ends for one `response`, and the cost of the noise `[states, in, parts]`."""
        noise = self._noise_at(response)
        white = response.to(torch.complex128) / noise.sqrt()
        gram = white.mH @ white
        # A precoder that serves every carrier is made for their mean.
        gains, modes = torch.linalg.eigh(
            gram.mean(1, True) if self._schedule.shares_precoder else gram
        )
        count = min(self._sizes.shape[-1], gains.shape[-1])
        gains, modes = (x.flip(-1)[..., :count] for x in (gains.clamp_min(1e-9), modes))
        powers = water_filled(self._sizes[..., :count], gains)
        precoder = modes * powers.sqrt()[..., None, :] @ self._directions[..., :count, :]
        # Inputs whose taps are alike make the transmitter back off, which counts as more noise.
        level = Transceiver(self._schedule, precoder, precoder).levels(self._moments)[0]
        back_off = (level * self._schedule.taps / self._input_power).nan_to_num(1, 1).clamp_min(1)
        arriving = white @ precoder
        wide = arriving.shape[-1] > arriving.shape[-2]
        inner = arriving @ arriving.mH if wide else arriving.mH @ arriving
        inner = inner + back_off[..., None, None] * torch.eye(inner.shape[-1], device=inner.device)
        if wide:
            combiner = self._wanted @ arriving.mH @ torch.linalg.inv(inner)
        else:
            combiner = self._wanted @ torch.linalg.inv(inner) @ arriving.mH
        ends = Transceiver(self._schedule, precoder, combiner / noise.sqrt().mT, self._power)
        return ends, back_off * power_of(combiner).sum((-2, -1))

    def factored(self, combiner: Tensor, response: Tensor) -> tuple[Tensor, Tensor]:
        """`combiner` as weights to train, times a matrix for each tone that evens its modes out.

        An optimiser's steps, all of about one size, then change the kernel alike on every mode.
        """
        plan = self._schedule
        by_tone = response[:, : plan.tones, 0].to(torch.complex128)
        gains, modes = torch.linalg.eigh(by_tone @ by_tone.mH)
        weakest = gains[..., -min(plan.listeners, plan.width), None].clamp_min(0)
        evened = (gains.clamp_min(0) + weakest + self._noise_at(response).mean()).rsqrt()
        equaliser = modes.new_zeros(plan.states, plan.tones, plan.listeners, plan.listeners)
        equaliser[:, : by_tone.shape[1]] = modes * evened[..., None, :] @ modes.mH
        free = combiner @ torch.linalg.inv(by_carrier(equaliser, plan))
        gain = power_of(free).mean().sqrt().clamp_min(TINY) / _COMBINER_RMS
        return free / gain, equaliser * gain

    def _noise_at(self, response: Tensor) -> Tensor:
        """At each antenna `[..., listeners, 1]`, for a unit of transmit power."""
        return self._noise.clamp_min(power_of(response.detach()).mean() / _BEST_SNR + TINY)

    def cost(self, response: Tensor) -> Tensor:
        """The least cost `[states]`. At an optimum, its gradient needs none through the ends."""
        ends, noise = self.solve(response)
        made = ends.combiner @ (response.to(torch.complex128) @ ends.precoder)
        costs = power_of(made - self._wanted).sum((-2, -1)) + noise
        return (costs * self._input_power).sum((1, 2))

    @torch.enable_grad()
    def choose_phases(self, surfaces: SurfaceWeights, steps: int) -> None:
        """Descend, and leave each state at the best that it has met."""
        cells = [parameter for parameter in surfaces.parameters() if parameter.requires_grad]
        if not (cells and steps):
            return
        optimiser = torch.optim.Adam(cells, betas=(0.8, 0.99))
        best = [parameter.detach().clone() for parameter in cells]
        least = cells[0].real.new_full((surfaces.count,), torch.inf)
        for step in range(steps + 1):
            cost = self.cost(response_of(self._channel, surfaces(), self._schedule))
            for kept, parameter in zip(best, cells, strict=True):
                kept[cost < least] = parameter.detach()[cost < least]
            least = torch.minimum(least, cost.detach())
            optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps)
            (cost + TINY).log().sum().backward(inputs=cells)
            optimiser.step()
            optimiser.zero_grad()
            surfaces.confine()
        for kept, parameter in zip(best, cells, strict=True):
            parameter.detach().copy_(kept)
