"""What every system is written against. A fading model, a twin and a bench all implement it."""

from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from hil.calibration.fading.links import through as through
from hil.calibration.states import States
from hil.common.layout import Layout


class Channel(Protocol):
    """Carries symbols through the surfaces."""

    layout: Layout

    def __call__(self, states: States, symbols: Tensor) -> Tensor:
        """Complex `symbols` `[blocks, uses, tones, tx]`, to `[blocks, uses, tones, rx]`.

        A block is a run of uses that share one fade and one state. Each state's first axis is
        `blocks`, or 1 for all of them. The power limit is a mean of 1 on each tone, summed over
        the transmit ports. Empty `states` take the surfaces out of the channel: a fading model
        keeps its direct path, and a bench or a twin sends twice, under opposite patterns.
        """


@runtime_checkable
class Knows(Protocol):
    """A channel that can tell its response: a capability apart, since a bench pays for it."""

    def response(self, states: States) -> Tensor:
        """Complex `[n, tones, rx, tx]`."""


@runtime_checkable
class Noisy(Knows, Protocol):
    """A model that can also tell its noise, so that a system may draw their joint effect itself."""

    generator: torch.Generator  # the stream to draw it from

    def noise(self, sent_power: Tensor) -> Tensor:
        """The noise power, broadcasting to `[..., tones, rx]`, under `[..., tones, 1]` sent."""


@runtime_checkable
class HasModes(Protocol):
    """A model of two surfaces in series, which knows the matrix between their facing layers."""

    def singular_values(self, count: int) -> Tensor:
        """The largest of that matrix, `[fades, tones, count]`."""


@runtime_checkable
class Apertures(Protocol):
    """A model that can stand a fully digital array in place of each of those layers."""

    def over_modes(self, symbols: Tensor) -> Tensor:
        """`symbols` `[blocks, uses, tones, streams]`, each stream on a singular mode of its own."""


class Wrapper:
    """A channel that passes its symbols on to `inner`."""

    inner: Channel


def beneath(channel: Channel) -> Channel:
    """The model or the bench that really carries the symbols of `channel`."""
    return beneath(channel.inner) if isinstance(channel, Wrapper) else channel


def model_of(channel: Channel) -> Noisy | None:
    """The model beneath `channel`. A bench has none."""
    inner = beneath(channel)
    return inner if isinstance(inner, Noisy) else None


def symbol_power(symbols: Tensor) -> Tensor:
    """The power on each tone of each use, summed over the last axis, which is kept."""
    return torch.view_as_real(symbols.resolve_conj()).square().sum((-2, -1))[..., None]
