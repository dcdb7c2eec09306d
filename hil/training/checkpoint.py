"""Saving a stage's progress now and then, so that an interrupted run can carry on."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from hil.calibration.tensors import load_tensors, save_tensors
from hil.training.plateau import Plateau
from hil.training.weights import load_weights

EVERY_S = 1.0
_MAX_SHARE = 0.02  # of the time that saving may take


class Checkpoint:
    """One file of tensors by group and name. Without a `path`, nothing is kept."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._due_s = time.monotonic() + EVERY_S
        self.stored = load_tensors(path, "checkpoint")[0] if path and path.is_file() else {}

    def offer(
        self, groups: Callable[[], Mapping[str, Mapping[str, Tensor]]], force: bool = False
    ) -> None:
        """Save `groups()` if it is time to."""
        if self._path is None or not (force or time.monotonic() >= self._due_s):
            return
        started_s = time.monotonic()
        flat = {f"{g}/{name}": t for g, tensors in groups().items() for name, t in tensors.items()}
        self._path.parent.mkdir(exist_ok=True)
        save_tensors(self._path, "checkpoint", flat, {}, replace=True)
        self._due_s = time.monotonic() + max(EVERY_S, (time.monotonic() - started_s) / _MAX_SHARE)


class Descent:
    """Everything that a descent needs to go on exactly as if it had not stopped."""

    def __init__(self, checkpoint: Checkpoint, generators: Sequence[torch.Generator] = ()) -> None:
        self._checkpoint = checkpoint
        cuda = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        self._generators = [torch.default_generator, *generators, *cuda]

    def restore(
        self,
        system: nn.Module,
        optimiser: torch.optim.Optimizer,
        losses: Tensor,
        plateau: Plateau | None,
    ) -> int:
        """Load what was saved, if anything, and return the steps already taken."""
        if not (stored := self._checkpoint.stored):
            return 0
        load_weights(system, stored["system"])
        state = {int(g[5:]): tensors for g, tensors in stored.items() if g.startswith("adam ")}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        for index, generator in enumerate(self._generators):
            if str(index) in stored["random"]:
                generator.set_state(stored["random"][str(index)])
        if plateau:
            for loss in stored["curve"]["validation"].tolist():
                plateau.add(loss)
        done = stored["curve"]["losses"]
        losses[: len(done)] = done
        return len(done)

    def offer(
        self,
        system: nn.Module,
        optimiser: torch.optim.Optimizer,
        losses: Tensor,
        plateau: Plateau | None,
        force: bool,
    ) -> None:
        """Save, if it is time to, after the steps that gave `losses`."""
        curves = {"losses": losses}
        if plateau:
            curves["validation"] = torch.tensor(plateau.losses, dtype=torch.float64)
        self._checkpoint.offer(
            lambda: {
                "system": system.state_dict(),
                "random": {str(i): g.get_state() for i, g in enumerate(self._generators)},
                "curve": curves,
                **{f"adam {i}": state for i, state in optimiser.state_dict()["state"].items()},
            },
            force,
        )
