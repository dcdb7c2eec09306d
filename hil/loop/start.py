"""Fine-tuning: starting a system from the weights that an earlier run trained."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from hil.calibration.tensors import load_tensors
from hil.common.errors import InputError
from hil.common.settings import naming
from hil.loop.models import FILE_NAME, MAIN
from hil.training.system import System


@runtime_checkable
class Inherits(Protocol):
    """A system that picks what it takes from an earlier run. Its comparisons start there too."""

    def inherit(self, stored: Mapping[str, Mapping[str, Tensor]], name: str) -> None:
        """Start the system of the figure `name` from the `stored` ones, also by figure."""


@torch.no_grad()
def load_weights(system: System, folder: Path, figure: str = MAIN) -> None:
    """Copy what is being trained. What a system measures of its channel, it measures anew."""
    if not (folder / FILE_NAME).is_file():
        raise InputError(f"experiment.start_from: {folder} holds no trained model")
    stored = load_tensors(folder / FILE_NAME, "model")[0]
    if isinstance(system, Inherits):
        with naming(f"experiment.start_from: {folder}"):
            system.inherit(stored, figure)
    elif figure == MAIN:
        for name, parameter in system.named_parameters():
            if name not in stored[MAIN] or stored[MAIN][name].shape != parameter.shape:
                raise InputError(
                    f"experiment.start_from: the model in {folder} is of another shape (at {name})"
                )
            if parameter.requires_grad:
                parameter.copy_(stored[MAIN][name])
