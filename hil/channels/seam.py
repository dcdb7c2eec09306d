"""What every system is written against. A fading model, a twin and a bench all implement it."""

from typing import Protocol, TypeVar, cast, runtime_checkable

import torch
from torch import Tensor

from hil.bench import Bench
from hil.calibration.anchor import Anchor
from hil.calibration.fading.links import Links
from hil.calibration.fading.links import through as through
from hil.calibration.states import States
from hil.calibration.twin import Twin
from hil.common.layout import Layout

T = TypeVar("T")
_offered: dict[tuple[type, object], bool] = {}


class Channel(Protocol):
    """What a system sends through: a fading model, a twin or a bench.

    `channel(states, symbols)` takes the states of `SurfaceWeights` and complex symbols
    `[blocks, uses, tones, tx]`, and returns complex `[blocks, uses, tones, rx]`.
    """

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


@runtime_checkable
class Forecasts(Noisy, Protocol):
    """A model of one bench, whose results are forecasts of that bench's."""

    twin: Twin


@runtime_checkable
class Fades(Noisy, Protocol):
    """A model that draws a fade for each block, and can hold them while they are learned of."""

    noise_power: float  # in one received symbol
    held: Links | None

    def draw(self, blocks: int) -> Links | None:
        """New fades, or None if the model has no separate links."""

    def cascade(self, links: Links, states: States) -> Tensor:
        """Each last-layer cell's term under `links`, `[fades, cells, rx, tx]`."""


@runtime_checkable
class Measures(Knows, Protocol):
    """A channel whose every use is a measurement, which takes bench time and has no gradient."""

    bench: Bench
    twin: Twin  # in whose terms it reads
    anchor: Anchor  # the gains that bring it to those terms
    true_level: bool  # `response` keeps the magnitudes as received

    @property
    def coherent(self) -> bool:
        """Whether its responses have phase."""

    @property
    def noise_power(self) -> float:
        """The receiver's noise in one symbol."""


class Wrapper:
    """A channel that passes its symbols on to `inner`."""

    inner: Channel


def beneath(channel: Channel) -> Channel:
    """The model or the bench that really carries the symbols of `channel`."""
    return beneath(channel.inner) if isinstance(channel, Wrapper) else channel


def capability(channel: Channel, wanted: type[T]) -> T | None:
    """The channel beneath `channel` if it has the protocol `wanted`, or else None."""
    inner = beneath(channel)
    # Checking a protocol takes as long as a small layer does, so each class is checked once.
    if (key := (type(inner), wanted)) not in _offered:
        _offered[key] = isinstance(inner, wanted)
    return cast(T, inner) if _offered[key] else None


def model_of(channel: Channel) -> Noisy | None:
    """The model beneath `channel`. A bench has none."""
    return capability(channel, Noisy)


def symbol_power(symbols: Tensor) -> Tensor:
    """The power on each tone of each use, summed over the last axis, which is kept."""
    return torch.view_as_real(symbols.resolve_conj()).square().sum((-2, -1))[..., None]
