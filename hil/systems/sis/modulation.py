"""Gray-coded constellations, and the data that a block carries."""

from typing import Literal

import torch
from torch import Tensor

Modulation = Literal[
    "bpsk", "qpsk", "8psk", "16psk", "32psk", "64psk", "4qam", "16qam", "64qam"
]  # fmt: skip

_MIXERS = (-0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15)  # SplitMix64's, signed


def constellation(name: Modulation) -> Tensor:
    """The points `[order]` at unit mean power. A point's index is its bits."""
    order = {"bpsk": 2, "qpsk": 4}.get(name) or int(name[:-3])
    if name.endswith("psk"):
        return torch.exp(2j * torch.pi / order * _place_of_code(order))
    side = round(order**0.5)
    levels = 2.0 * _place_of_code(side) - (side - 1)
    points = (levels[:, None] + 1j * levels).flatten()
    return points / points.abs().square().mean().sqrt()


def _place_of_code(count: int) -> Tensor:
    places = torch.arange(count)
    return (places ^ (places >> 1)).argsort()


def block_data(blocks: Tensor, count: int, order: int) -> Tensor:
    """`count` uniform labels `[n, count]` for each of the block numbers `[n]`.

    They are a hash of the number, so no data set is stored and every design gets the same data.
    """
    mixed = blocks.long()[:, None] * count + torch.arange(1, count + 1, device=blocks.device)
    for mixer in _MIXERS:
        mixed = mixed * mixer
        mixed = mixed ^ ((mixed >> 32) & 0xFFFFFFFF)
    return mixed & (order - 1)
