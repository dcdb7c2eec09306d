"""The two forms of the layer: symbols through any channel, or their joint effect on a model."""

import torch
from torch import Tensor

from hil.calibration.states import States, SurfaceState
from hil.channels.seam import Channel, Knows, Noisy
from hil.common.errors import InputError
from hil.layers.conv.noise import noised
from hil.layers.conv.schedule import Schedule
from hil.layers.conv.transceiver import TINY, Transceiver, by_carrier, in_parts, moments_of
from hil.layers.conv.window import Window, as_complex, as_real, real_matrix

_VALUES_AT_ONCE = 2**23  # of the literal form, under one state
_JITTER = 1e-5  # of the mean variance: few carriers leave the covariance singular


def response_of(channel: Channel | Knows, states: States, schedule: Schedule) -> Tensor:
    """`[states, in_channels or 1, 1, listeners, tx]`."""
    assert isinstance(channel, Knows)
    return by_carrier(channel.response(states)[:, :, : schedule.listeners], schedule)


def sampled_moments(
    images: Tensor, window: Window, schedule: Schedule, uses: int = 2**14
) -> Tensor:
    """The patches' moments: each tap's exact power, and the likeness of about so many `uses`."""
    rows, cols = window.output_size(*images.shape[2:])
    if (step := len(images) * rows * cols // uses) < 2 or len(images) == 1:
        return moments_of(in_parts(window.patches(images), schedule))
    squares = as_real(images.detach()).square()
    some = images[squares.sum((1, 2, 3)).argsort(descending=True)[::step]]
    moments = moments_of(in_parts(window.patches(some), schedule))
    mean = squares.mean(0).unflatten(0, (images.shape[1], -1)).sum(1)
    exact = in_parts(window.patches(mean[None]), schedule).mean(-1)
    moments = moments + torch.diag_embed(_JITTER * exact + TINY)  # the sample may be silent
    scale = (exact / moments.detach().diagonal(0, -2, -1).real).sqrt()
    return moments * (scale[..., None] * scale[..., None, :])


def fast(
    ends: Transceiver,
    window: Window,
    channel: Noisy,
    states: States,
    images: Tensor,
    training: bool,
) -> Tensor:
    """One convolution plus Gaussian noise."""
    kernel = ends.kernel(response_of(channel, states, ends.schedule))
    moments = sampled_moments(images, window, ends.schedule, 2**9 if training else 2**11)
    covariance = ends.covariance(channel, moments) / 2
    real = not images.is_complex()
    clean = as_real(window.convolve(images, kernel.real if real else kernel)).permute(0, 2, 3, 1)
    pixels = clean.flatten(0, 2)
    if covariance.ndim == 1:
        spread = covariance.clamp_min(TINY).sqrt()
        spread = spread if real else spread.repeat_interleave(2)
    else:
        covariance = covariance.real if real else covariance
        jitter = _JITTER * covariance.diagonal().real.detach().sum() + TINY
        unit = torch.eye(len(covariance), device=pixels.device)
        spread = real_matrix(torch.linalg.cholesky_ex(covariance + jitter * unit).L).T
    outputs = (
        noised(pixels, spread, channel.generator, training).view(clean.shape).permute(0, 3, 1, 2)
    )
    return outputs if real else as_complex(outputs)


def images_at_once(schedule: Schedule, pixels: int) -> int:
    """How many images of so many output `pixels` the literal form sends before the next state."""
    ports = max(schedule.tx, schedule.rx, schedule.width)
    carriers = len(schedule.slots) // schedule.states * schedule.tones
    return max(1, _VALUES_AT_ONCE // (pixels * carriers * ports))


def literal(
    ends: Transceiver, window: Window, channel: Channel, states: States, images: Tensor
) -> Tensor:
    """Every patch through `channel`, slot by slot and carrier by carrier."""
    if not images.isfinite().all():
        raise InputError("inputs must be finite")
    size = window.output_size(*images.shape[2:])
    pieces = [
        _send(ends, channel, states, in_parts(window.patches(piece), ends.schedule))
        for piece in images.split(images_at_once(ends.schedule, size[0] * size[1]))
    ]
    outputs = torch.cat(pieces).unflatten(0, (-1, *size)).permute(0, 3, 1, 2)
    return outputs if images.is_complex() else outputs.real


def _send(ends: Transceiver, channel: Channel, states: States, patches: Tensor) -> Tensor:
    """`patches` `[in_channels, parts, width, uses]` to `[uses, channels]`."""
    schedule, device = ends.schedule, patches.device
    slots = [slot for slot in schedule.slots if slot.state == 0]
    # [slots, tones]. A tone that is left over repeats channel 0 with no power.
    filled = [[*slot.channels, *[-1] * (schedule.tones - len(slot.channels))] for slot in slots]
    carried = torch.tensor(filled, device=device)
    used, carried = (carried >= 0)[..., None, None], carried.clamp_min(0)
    part = torch.tensor([[slot.part] for slot in slots], device=device)
    scale = ends.levels(moments_of(patches))[0].sqrt()[..., None, None]
    inputs = patches[carried, part].to(torch.complex64).mT
    precoder, outputs = ends.precoder / scale, []
    for index in range(schedule.states):
        span = slice(index, index + 1)
        state = {
            name: SurfaceState(s.response[span], None if s.codes is None else s.codes[span])
            for name, s in states.items()
        }
        symbols = inputs @ (precoder[index, carried, part] * used).mT
        received = channel(state, symbols.transpose(1, 2)).transpose(1, 2)
        # Behind a bench, the transmitter must not learn from half of its gradient.
        undo = scale[index] if received.requires_grad else scale[index].detach()
        combiner = (ends.combiner[index] * undo)[carried, part] * used
        values = received[..., : schedule.listeners] @ combiner.mT  # [slots, tones, uses, outputs]
        if schedule.scheme.separable:
            total = values.new_zeros(schedule.in_channels, values.shape[2])
            outputs.append(total.index_add(0, carried.flatten(), values.flatten(0, 1)[..., 0]).T)
        else:
            outputs.append(values.sum((0, 1)))
    return torch.cat(outputs, 1)
