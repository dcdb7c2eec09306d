"""Surface states, and the quantiser that joins differentiable responses to integer codes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Codes, Layout


@dataclass(frozen=True)
class SurfaceState:
    """One surface in `n` states. Both tensors are `[n, layers, rows, cols]`.

    Models differentiate through `response`, the cell table's complex value. Benches take `codes`,
    which continuous cells do not have.
    """

    response: Tensor
    codes: Tensor | None = None


States = Mapping[str, SurfaceState]


def states_of(codes: Codes, layout: Layout, device: torch.device | str = "cpu") -> States:
    """The states that a batch of `codes` selects."""
    states = {}
    for name, spec in layout.surfaces.items():
        index = torch.tensor(np.asarray(codes[name]), device=device).long()
        table = torch.tensor(spec.table, dtype=torch.complex64, device=device)
        states[name] = SurfaceState(table[index], index)
    return states


def codes_of(states: States) -> Codes:
    """The batch of codes that a bench needs for `states`."""
    codes = {}
    for name, state in states.items():
        if state.codes is None:
            raise InputError(f"{name} has continuous cells, but a bench takes integer codes")
        codes[name] = state.codes.cpu().numpy().astype(np.uint8)
    return codes


class Quantiser(nn.Module):
    """Turns free complex numbers into the nearest states that the cells of `spec` can take.

    The gradient passes straight through. `continuous` cells take any phase at unit magnitude.
    """

    table: Tensor

    def __init__(self, spec: SurfaceSpec, continuous: bool = False) -> None:
        super().__init__()
        self.continuous = continuous
        self.register_buffer("table", torch.tensor(spec.table, dtype=torch.complex64))

    def forward(self, wanted: Tensor) -> SurfaceState:
        """`wanted` is complex `[n, layers, rows, cols]`."""
        if self.continuous:
            return SurfaceState(torch.sgn(wanted))
        free = wanted.detach()
        points = torch.view_as_real(self.table)
        closeness = torch.view_as_real(free) @ points.T - points.square().sum(1) / 2
        codes = closeness.argmax(-1)
        return SurfaceState(self.table[codes] + (wanted - free), codes)
