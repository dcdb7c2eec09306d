"""The affine model: each cell adds its own term, whatever the others do."""

import numpy as np
import torch
from torch import Tensor, nn

from hil.calibration.models.base import Model, complex_zeros
from hil.calibration.states import States
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Layout

_DEPARTURE = 0.3  # the expected size of a state's departure from the table


class Affine(Model):
    """One weight a cell on the table's response or, `by_state`, one for each of its states."""

    family = "affine"

    def __init__(self, layout: Layout, by_state: bool = False) -> None:
        super().__init__(layout, by_state=by_state)
        self.bases = nn.ParameterList(
            nn.Parameter(_basis(spec, by_state), requires_grad=False)
            for spec in layout.surfaces.values()
        )
        self.widths = [
            spec.layers * spec.cells * basis.shape[1]
            for spec, basis in zip(layout.surfaces.values(), self.bases, strict=True)
        ]
        self.weights = complex_zeros(sum(self.widths), *layout.shape)

    def features(self, states: States) -> Tensor:
        """What the weights multiply, `[n, features]`."""
        parts = []
        for name, basis in zip(self.layout.surfaces, self.bases, strict=True):
            state = states[name]
            part = state.response.flatten(1)[..., None]
            if basis.shape[1] > 1:
                departures = part.new_zeros(*part.shape[:2], basis.shape[1] - 1)
                if state.codes is not None:
                    departures = basis[state.codes.flatten(1), 1:]
                part = torch.cat([part, departures], -1)
            parts.append(part.flatten(1))
        batch = max(len(part) for part in parts)
        return torch.cat([part.expand(batch, -1) for part in parts], 1)

    def scattered(self, states: States) -> Tensor:
        return (self.features(states) @ self.weights.flatten(1)).unflatten(1, self.layout.shape)


def _basis(spec: SurfaceSpec, by_state: bool) -> Tensor:
    """`[levels, terms]`: the table, then the directions that it and a constant leave out."""
    table = np.array(spec.table)[:, None]
    if by_state:
        rest = np.linalg.qr(np.hstack([np.ones_like(table), table]), mode="complete").Q[:, 2:]
        table = np.hstack([table, rest * _DEPARTURE * table.std()])
    return torch.tensor(table, dtype=torch.complex64)
