"""Regression: reading values from the detectors' powers."""

import torch
from torch import Tensor, nn

from hil.data.sets import Split

_USED = 0.8  # of the range of shares; its ends would need a detector to be wholly dark


class Values(nn.Module):
    """Each value is a detector's share of the power that it and the last one, a reference, read.

    No overall level then matters. The least and greatest training targets stand at the shares
    0.1 and 0.9. Nothing here is trained.
    """

    ends: Tensor  # [2, values]

    def __init__(self, train: Split) -> None:
        super().__init__()
        self.register_buffer("ends", torch.stack(train.targets.float().aminmax(dim=0)))

    def forward(self, powers: Tensor) -> Tensor:
        """`[n, values + 1]` to `[n, values]`, in the targets' units."""
        own, reference = powers[:, :-1], powers[:, -1:]
        shares = own / (own + reference).clamp_min(1e-30)
        low, high = self.ends
        return (low + high) / 2 + (high - low) * (shares - 0.5) / _USED
