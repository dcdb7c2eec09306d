"""A system whose stored weights are tied to the data and the network that they were trained on."""

from collections.abc import Mapping
from typing import Any

import torch

from drivers.errors import InputError
from drivers.layout import Layout
from hil.data.sets import Task
from hil.systems.base import System


class Guarded(System):
    """Refuses weights from before a change to the user's own data or modules."""

    def __init__(self, settings: Any, layout: Layout, task: Task, continuous: bool = False) -> None:
        super().__init__(settings, layout, task)
        if task.fingerprint:
            self.register_buffer("trained_on", torch.tensor(list(task.fingerprint)))

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        stored = state_dict.get("trained_on")
        if stored is not None and stored.tolist() != getattr(self, "trained_on", stored).tolist():
            raise InputError("the data has changed since training; restore it, or train again")
        try:
            return super().load_state_dict(state_dict, *args, **kwargs)
        except RuntimeError as error:
            raise InputError(f"the stored weights are those of another network: {error}") from error
