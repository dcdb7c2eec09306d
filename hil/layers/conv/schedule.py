"""The four schemes, and what each sends in which slot and on which carrier."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from hil.common.errors import unknown


@dataclass(frozen=True)
class Scheme:
    """A `separable` scheme filters each channel in the air, and mixes them in software."""

    name: str
    title: str
    separable: bool
    mimo: bool

    @classmethod
    def named(cls, name: str) -> "Scheme":
        """Also as the paper writes it: `Conv2d MISO`."""
        if (key := re.sub(r"[ _]", "-", str(name).strip().lower())) not in SCHEMES:
            raise unknown("scheme", str(name), SCHEMES)
        return SCHEMES[key]


SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("conv2d-miso", "Conv2d MISO", separable=False, mimo=False),
        Scheme("conv2d-mimo", "Conv2d MIMO", separable=False, mimo=True),
        Scheme("convsd-miso", "ConvSD MISO", separable=True, mimo=False),
        Scheme("convsd-mimo", "ConvSD MIMO", separable=True, mimo=True),
    )
}


@dataclass(frozen=True)
class Slot:
    """Every patch of a batch, sent once. Carrier k holds a `part` of the taps of `channels[k]`."""

    state: int
    part: int
    channels: range


@dataclass(frozen=True)
class Schedule:
    """A scheme on a link with `tx` and `rx` antennas and `tones` carriers.

    With too few carriers the input channels take turns, and with too few antennas the taps do.
    """

    scheme: Scheme
    in_channels: int
    out_channels: int
    taps: int
    tx: int
    rx: int
    tones: int

    @property
    def states(self) -> int:
        """Of the surfaces. Conv2d MISO takes one for each output channel."""
        return 1 if self.scheme.mimo or self.scheme.separable else self.out_channels

    @property
    def listeners(self) -> int:
        """The receive antennas in use: the first, or all."""
        return self.rx if self.scheme.mimo else 1

    @property
    def outputs(self) -> int:
        """The values that the receiver draws from one carrier in one use."""
        return self.out_channels if self.scheme.mimo and not self.scheme.separable else 1

    @property
    def shares_precoder(self) -> bool:
        """ConvSD MIMO has one precoder, and one combiner with a row for each carrier."""
        return self.scheme.mimo and self.scheme.separable

    @property
    def parts(self) -> int:
        """The turns in which a patch goes out. Together they form a time-multiplexed array."""
        kernels = self.in_channels if self.shares_precoder else self.outputs
        width = min(self.taps, self.tx)
        return math.ceil(self.taps / (width if min(kernels, width) <= self.rx else self.rx))

    @property
    def width(self) -> int:
        """The taps in one part."""
        return math.ceil(self.taps / self.parts)

    @cached_property
    def slots(self) -> list[Slot]:
        """In the order of sending. Every state has the same ones."""
        channels = range(self.in_channels)
        groups = [channels[start : start + self.tones] for start in channels[:: self.tones]]
        return [Slot(*slot) for slot in product(range(self.states), range(self.parts), groups)]

    def counts(self) -> dict[str, int]:
        """What the slots take, under the headings of the paper's Tables I and II."""
        matrices = {
            (slot.state, slot.part, 0 if self.shares_precoder else channel)
            for slot in self.slots
            for channel in slot.channels
        }
        return {
            "tx": self.tx,
            "rx": self.listeners,
            "slots": len(self.slots),
            "surface_states": len({slot.state for slot in self.slots}),
            "carriers": max(len(slot.channels) for slot in self.slots),
            "precoders": len(matrices),
            "combiners": len(matrices) if self.scheme.mimo else 0,  # one gain does not count
        }

    def printed_counts(self) -> dict[str, int]:
        """The same as the tables print them. One carrier cannot serve ConvSD MIMO."""
        ins, outs = self.in_channels, self.out_channels
        row = {
            "conv2d-miso": (1, outs, outs, ins, outs * ins, 0),
            "conv2d-mimo": (outs, 1, 1, ins, ins, ins),
            "convsd-miso": (1, 1, 1, ins, ins, 0),
            "convsd-mimo": (ins, 1, 1, 1, 1, 1),
        }[self.scheme.name]
        return dict(zip(self.counts(), (self.taps, *row), strict=True))
