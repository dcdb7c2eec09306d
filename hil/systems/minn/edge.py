"""What a MINN shares with its rivals: a sample at a transmitter, and its answer at a receiver."""

import math

import torch
from torch import Tensor

from hil.calibration.states import States
from hil.channels.models import one_fade
from hil.channels.seam import Channel, Fades, capability
from hil.common.layout import Layout
from hil.data.sets import Task
from hil.systems.minn.settings import MinnSettings
from hil.training.system import System

_FADES_AT_ONCE = 256  # in a test, where a batch's links could fill the memory
_EXAMPLES = 256


class EdgeSystem(System):
    """Subclasses give `answer`, and `transmit` for the table of costs."""

    Settings = MinnSettings
    settings: MinnSettings
    holds_fades = True  # it learns of each fade before it uses it

    def __init__(self, settings: MinnSettings, layout: Layout, task: Task) -> None:
        super().__init__(settings, layout, task)
        self.examples = task.train.batch(slice(_EXAMPLES), "cpu")[0]
        self.further_loss: Tensor | float = 0.0  # of the last batch

    def forward(self, inputs: Tensor, channel: Channel) -> Tensor:
        # In a test each sample has its own fade, as the intervals assume.
        run = self.settings.samples_per_fade if self.training else 1
        if not self.holds_fades or capability(channel, Fades) is None:
            return self.answer(inputs, channel, Blocks(len(inputs), run))
        answers = []
        for some in [inputs] if self.training else inputs.split(_FADES_AT_ONCE):
            blocks = Blocks(len(some), run)
            with one_fade(channel, blocks.count):
                answers.append(self.answer(some, channel, blocks))
        return torch.cat(answers)

    def answer(self, inputs: Tensor, channel: Channel, blocks: "Blocks") -> Tensor:
        raise NotImplementedError

    def transmit(self, inputs: Tensor) -> Tensor:
        """The transmitter's work for each sample, without what it does once for a fade."""
        raise NotImplementedError

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        further, self.further_loss = self.further_loss, 0.0
        return self.task_loss(outputs, targets) + further

    def task_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return super().loss(outputs, targets)

    def static_states(self) -> States:
        return {} if self.settings.surface == "none" else self.surfaces()


class Blocks:
    """`samples` in runs of `length` that each share a fade."""

    def __init__(self, samples: int, length: int) -> None:
        self.samples, self.length = samples, min(length, samples)
        self.count = math.ceil(samples / self.length)

    def spread(self, values: Tensor) -> Tensor:
        """`[blocks or 1, ...]` to `[samples, ...]`."""
        if len(values) == 1:
            return values.expand(self.samples, *values.shape[1:])
        return values.repeat_interleave(self.length, 0)[: self.samples]

    def send(self, channel: Channel, states: States, symbols: Tensor) -> Tensor:
        """`[samples, uses, tones, tx]` through `channel`. Repeats fill a short last run."""
        if spare := self.count * self.length - self.samples:
            symbols = torch.cat([symbols, symbols[:spare]])
        received = channel(states, symbols.reshape(self.count, -1, *symbols.shape[2:]))
        return received.reshape(len(symbols), -1, *received.shape[2:])[: self.samples]
