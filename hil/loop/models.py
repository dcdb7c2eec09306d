"""A run's trained systems on disk: the one that goes on the air, and those it is compared with."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from hil.calibration.tensors import load_tensors, save_tensors
from hil.common.errors import InputError
from hil.common.stored import MODEL_FILE
from hil.training.system import MAIN, System
from hil.training.weights import load_weights


@dataclass
class Models:
    """Systems by the name of their variant."""

    systems: dict[str, System] = field(default_factory=dict)
    # The twin's reference responses as they stood when the system trained on the bench, if it did.
    references: np.ndarray | None = None

    def save(self, folder: Path) -> None:
        tensors = {
            f"{name}/{key}": value
            for name, system in self.systems.items()
            for key, value in system.state_dict().items()
        }
        if (surfaces := self.systems[MAIN].surfaces).static and not surfaces.continuous:
            tensors |= {f"codes/{name}": torch.tensor(c) for name, c in surfaces.codes().items()}
        if self.references is not None:
            tensors["references/response"] = torch.tensor(self.references)
        save_tensors(folder / MODEL_FILE, "model", tensors, {"systems": list(self.systems)})

    def load(self, folder: Path) -> None:
        """Fill the untrained `systems` with the stored weights."""
        if not (folder / MODEL_FILE).is_file():
            raise InputError(f"{folder}: no trained model here (there is no {MODEL_FILE})")
        groups, _ = load_tensors(folder / MODEL_FILE, "model")
        for name, system in self.systems.items():
            if name not in groups:
                raise InputError(f"{folder} was trained without {name}; train again with it")
            load_weights(system, groups[name])
            system.eval()
        if "references" in groups:
            self.references = groups["references"]["response"].numpy()
