"""The affine model: each cell adds its own term, whatever the others do."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from hil.calibration.models.base import Model, complex_zeros
from hil.calibration.states import States, states_of
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Layout

# What the sum stands for: the complex response, or only its magnitude, as it is or in nepers.
Link = Literal["field", "amplitude", "dB"]

_DEPARTURE = 0.3  # the expected size of a state's departure from the table


class Affine(Model):
    """One weight a control on the table's response or, `by_state`, one for each of its states.

    With a `link` other than "field", the model is a real regression of magnitudes.
    """

    family = "affine"

    def __init__(self, layout: Layout, by_state: bool = False, link: Link = "field") -> None:
        super().__init__(layout, by_state=by_state, link=link)
        self.link = link
        self.bases = nn.ParameterList(
            nn.Parameter(_basis(spec, by_state), requires_grad=False)
            for spec in layout.surfaces.values()
        )
        self.widths = [
            spec.control_count * basis.shape[1]
            for spec, basis in zip(layout.surfaces.values(), self.bases, strict=True)
        ]
        self.weights = complex_zeros(sum(self.widths), *layout.shape)

    def features(self, states: States) -> Tensor:
        """What the weights multiply, `[n, features]`."""
        parts = []
        for (name, spec), basis in zip(self.layout.surfaces.items(), self.bases, strict=True):
            state = states[name]
            part = state.response.flatten(1)[..., None]
            if basis.shape[1] > 1:
                departures = part.new_zeros(*part.shape[:2], basis.shape[1] - 1)
                if state.codes is not None:
                    departures = basis[state.codes.flatten(1), 1:]
                part = torch.cat([part, departures], -1)
            parts.append(_by_control(part, spec).flatten(1))
        batch = max(len(part) for part in parts)
        return torch.cat([part.expand(batch, -1) for part in parts], 1)

    def features_by_code(self) -> np.ndarray:
        """The features `[codes, features]` when every cell takes one code, or else its last."""
        codes = np.arange(max(spec.levels for spec in self.layout.surfaces.values()))
        uniform = {
            name: np.multiply.outer(codes.clip(max=spec.levels - 1), np.ones(spec.shape, int))
            for name, spec in self.layout.surfaces.items()
        }
        states = states_of(uniform, self.layout, self.scale.device)
        return self.features(states).numpy(force=True).astype(complex)

    def cell_weights(self) -> list[Tensor]:
        """Each surface's weights `[cells, tones, rx, tx]`. Tied cells share theirs equally."""
        found, specs = [], self.layout.surfaces.values()
        for spec, weights in zip(specs, self.weights.split(self.widths), strict=True):
            controls = torch.tensor(spec.controls.ravel(), device=weights.device).long()
            found.append((weights / controls.bincount()[:, None, None, None])[controls])
        return found

    def forward(self, states: States) -> Tensor:
        if self.link == "field":
            return super().forward(states)
        total = (self.direct + self.scattered(states)).real
        return self.scale * (total.exp() if self.link == "dB" else total)

    def scattered(self, states: States) -> Tensor:
        return (self.features(states) @ self.weights.flatten(1)).unflatten(1, self.layout.shape)


def _by_control(values: Tensor, spec: SurfaceSpec) -> Tensor:
    """The mean of `values` `[n, cells, terms]` over the cells of each control."""
    if spec.tied is None:
        return values
    controls = torch.tensor(spec.controls.ravel(), device=values.device).long()
    total = values.new_zeros(len(values), spec.control_count, values.shape[2])
    return total.index_add(1, controls, values) / controls.bincount()[:, None]


def _basis(spec: SurfaceSpec, by_state: bool) -> Tensor:
    """`[levels, terms]`: the table, then the directions that it and a constant leave out."""
    table = np.array(spec.table)[:, None]
    if by_state:
        rest = np.linalg.qr(np.hstack([np.ones_like(table), table]), mode="complete").Q[:, 2:]
        table = np.hstack([table, rest * _DEPARTURE * table.std()])
    return torch.tensor(table, dtype=torch.complex64)
