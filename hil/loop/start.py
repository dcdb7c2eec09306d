"""Fine-tuning: starting a system from the weights that an earlier run trained."""

from pathlib import Path

import torch

from hil.calibration.tensors import load_tensors
from hil.common.errors import InputError
from hil.common.settings import naming
from hil.common.stored import MODEL_FILE
from hil.training.capabilities import Inherits
from hil.training.system import MAIN, System


@torch.no_grad()
def start_from(system: System, folder: Path, variant: str = MAIN) -> None:
    """Copy what is being trained. What a system measures of its channel, it measures anew."""
    if not (folder / MODEL_FILE).is_file():
        raise InputError(f"experiment.start_from: {folder} holds no trained model")
    stored = load_tensors(folder / MODEL_FILE, "model")[0]
    if isinstance(system, Inherits):
        with naming(f"experiment.start_from: {folder}"):
            system.inherit(stored, variant)
    elif variant == MAIN:
        for name, parameter in system.named_parameters():
            if name not in stored[MAIN] or stored[MAIN][name].shape != parameter.shape:
                raise InputError(
                    f"experiment.start_from: the model in {folder} is of another shape (at {name})"
                )
            if parameter.requires_grad:
                parameter.copy_(stored[MAIN][name])
