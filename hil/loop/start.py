"""Fine-tuning: starting a system from the weights that an earlier run trained."""

from pathlib import Path

import torch

from calibration.tensors import load_tensors
from drivers.errors import InputError
from hil.runs.models import FILE_NAME, MAIN
from hil.systems import System


@torch.no_grad()
def load_weights(system: System, folder: Path) -> None:
    """Copy what is being trained. What a system measures of its channel, it measures anew."""
    if not (folder / FILE_NAME).is_file():
        raise InputError(f"experiment.start_from: {folder} holds no trained model")
    stored = load_tensors(folder / FILE_NAME, "model")[0][MAIN]
    for name, parameter in system.named_parameters():
        if name not in stored or stored[name].shape != parameter.shape:
            raise InputError(
                f"experiment.start_from: the model in {folder} is of another shape (at {name})"
            )
        if parameter.requires_grad:
            parameter.copy_(stored[name])
