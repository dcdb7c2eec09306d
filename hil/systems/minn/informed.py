"""The networks that are given knowledge of the channel: two heads and a controller."""

import torch
from torch import Tensor, nn

from hil.calibration.states import States
from hil.common.layout import Layout
from hil.layers.level import ReceiverGain
from hil.layers.surfaces import SurfaceWeights
from hil.systems.networks import dense

JOINT_WIDTH = 128  # of what an aware encoder or decoder hands to its head
_PART_NORM = 8.0  # about that of an image; unit inputs by the thousand would unsettle Adam


class Features(nn.Module):
    """The parts of `Knowledge` as one real vector, by levels and a mean that training fixes.

    Left in, a line of sight would move every hidden unit at once, and soon switch most off.
    """

    mean: Tensor

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.size = 2 * sum(sizes)
        self.gains = nn.ModuleList(ReceiverGain() for _ in sizes)
        self.register_buffer("mean", torch.zeros(self.size))

    def forward(self, parts: list[Tensor]) -> Tensor:
        pairs = zip(self.gains, parts, strict=True)
        values = torch.cat([gain(p) * (_PART_NORM / p.shape[1] ** 0.5) for gain, p in pairs], 1)
        if self.training:
            self.mean.lerp_(values.mean(0), torch.where(self.mean.any(), 0.02, 1.0))
        return values - self.mean


def _branch(features: int, width: int) -> nn.Module:
    return nn.Sequential(*dense(features, width, width), nn.ReLU())


class Head(nn.Module):
    """A branch for the channel, and two layers that join it to an encoder's or decoder's output."""

    def __init__(self, features: int, width: int, outputs: int) -> None:
        super().__init__()
        self.width, self.branch = width, _branch(features, width)
        self.layers = nn.Sequential(*dense(JOINT_WIDTH + width, JOINT_WIDTH, outputs))

    def forward(self, own: Tensor, branched: Tensor) -> Tensor:
        """`own` `[n, JOINT_WIDTH]`, and what `branch` made of each sample's fade."""
        return self.layers(torch.cat([own.relu(), branched], 1))


class Controller(nn.Module):
    """A phase for every control and fade. The static weights are the bias of its last layer."""

    def __init__(self, features: int, width: int, layout: Layout) -> None:
        super().__init__()
        self._sizes = [spec.control_count for spec in layout.surfaces.values()]
        last = nn.Linear(width, sum(self._sizes), bias=False)
        nn.init.zeros_(last.weight)  # so it starts as a static surface
        hidden = dense(width, width, width, width)
        self.layers = nn.Sequential(_branch(features, width), *hidden, nn.ReLU(), last)

    def forward(self, features: Tensor, weights: SurfaceWeights) -> States:
        turns = self.layers(features).split(self._sizes, 1)
        return {
            name: cells(cells.wanted * torch.exp(-1j * turn.unflatten(1, cells.wanted.shape[1:])))
            for (name, cells), turn in zip(weights.cells.items(), turns, strict=True)
        }
