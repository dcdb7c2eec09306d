"""Telling a training that has diverged, whose figures would mean nothing."""

import torch
from torch import Tensor, nn

from hil.common.errors import RunError

_BLOWN_UP = 20.0  # times the first loss, or times 1 if that is smaller
_RECOVERED = 0.1  # the share of the first loss by which the last must lie under it
_MAX_WEIGHT = 1e9  # a few layers of such weights overflow
_ADVICE = "lower training.learning_rate or training.surface_learning_rate"


def require_finite(system: nn.Module, losses: Tensor) -> None:
    """Refuse weights, or `losses` `[steps]`, that have left the range of single precision."""
    bounded = all((weights.abs() < _MAX_WEIGHT).all() for weights in system.parameters())
    if not (bounded and losses.isfinite().all()):
        raise RunError(f"training diverged: the loss or the weights overflowed; {_ADVICE}")


def require_converging(system: nn.Module, losses: Tensor) -> None:
    """Also refuse a loss that blew up and never came back under its start.

    Such a network stays finite, but its units are dead and it answers at chance.
    """
    require_finite(system, losses)
    if not len(losses):
        return
    first, peak = float(losses[0]), float(losses.max())
    last = float(torch.tensor_split(losses, min(len(losses), 10))[-1].mean())
    if peak > first + _BLOWN_UP * max(abs(first), 1) and last > first - _RECOVERED * abs(first):
        raise RunError(
            f"training diverged: the loss rose from {first:.3g} to {peak:.3g}, and ended at "
            f"{last:.3g}; {_ADVICE}"
        )
