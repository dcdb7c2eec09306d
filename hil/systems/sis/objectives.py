"""What a link can be trained for. Each objective maps a `Reception` to a loss."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from hil.common import plugins
from hil.common.errors import unknown
from hil.systems.sis.detection import TINY, Reception, closeness, power

Objective = Callable[[Reception], Tensor]

BUILT_IN = ("cross-entropy", "svd-gap", "spectral-efficiency")
UNSTORED = "Python function "  # starts the recorded name of one that was passed, not named
_MIN_SPREAD = 0.1  # of the least squared distance; a sharper softmax would stop all learning


def cross_entropy(reception: Reception) -> Tensor:
    """Of the symbols sent, if each stream's error is Gaussian with its power in this batch."""
    points, equalised = reception.points, reception.equalised
    spread = reception.error_power + _MIN_SPREAD * power(points[1:] - points[0]).min()
    logits = closeness(equalised, points) / spread[..., None]
    return nn.functional.cross_entropy(logits.flatten(0, -2).T[None], reception.labels.view(1, -1))


def svd_gap(response: Tensor, singular_values: Tensor) -> Tensor:
    """The share of the diagonal target `[tones, streams]` that the best-scaled response misses."""
    overlap = (response.diagonal(dim1=-2, dim2=-1).mean(0) * singular_values).sum(-1)
    sizes = power(response).sum((2, 3)).mean(0) * singular_values.square().sum(-1)
    return 1 - (power(overlap) / (sizes + TINY)).mean()


def spectral_efficiency(reception: Reception) -> Tensor:
    """Bits in one use of one tone, for Gaussian symbols and this detector's knowledge."""
    if not reception.joint:
        return torch.log2(1 + 1 / (reception.error_power + TINY)).sum(-1).mean()
    response = reception.assumed
    image = (reception.sent.transpose(1, 2) @ response.mT).transpose(1, 2)
    noise_power = power(reception.received - image).mean() + TINY
    precise = response.to(torch.complex128)
    gram = precise.mH @ precise / noise_power
    identity = torch.eye(gram.shape[-1], device=gram.device)
    return torch.linalg.slogdet(identity + gram).logabsdet.mean().float() / math.log(2)


def neglect(reception: Reception) -> Tensor:
    """A penalty, in bits, that still pulls on a stream when interference has buried it.

    Both error rate and capacity are flat there, so descent alone gives the weak streams up.
    """
    return torch.log2(1 + reception.error_power).sum(-1).mean()


def name_of(objective: str | Objective) -> str:
    """What a run's record keeps of an objective."""
    if isinstance(objective, str):
        return objective
    return UNSTORED + getattr(objective, "__qualname__", "<object>")


def imported(name: str) -> Objective:
    """The user's function `MODULE:NAME`."""
    if ":" not in name:
        raise unknown("objective", name, [*BUILT_IN, "MODULE:FUNCTION"])
    return plugins.imported(name)
