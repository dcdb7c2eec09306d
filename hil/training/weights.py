"""A system's stored weights, which belong to the data that they were trained on."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from hil.common.errors import InputError
from hil.data.sets import Task

_FINGERPRINT = "trained_on"


def remember_data(system: nn.Module, task: Task) -> None:
    """Keep the fingerprint of a user's own data with the weights."""
    if task.fingerprint:
        system.register_buffer(_FINGERPRINT, torch.tensor(list(task.fingerprint)))


def load_weights(system: nn.Module, stored: Mapping[str, Tensor]) -> None:
    """Fill `system`, refusing weights from before a change to the user's data or modules."""
    if (now := getattr(system, _FINGERPRINT, None)) is not None:
        stored = {_FINGERPRINT: now, **stored}  # a version 1 linear layer stored none
        if stored[_FINGERPRINT].tolist() != now.tolist():
            raise InputError("the data has changed since training; restore it, or train again")
    try:
        system.load_state_dict(stored)
    except RuntimeError as error:
        raise InputError(f"the stored weights are those of another network: {error}") from error
