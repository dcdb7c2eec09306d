"""Surface states as trainable weights."""

import numpy as np
import torch
from torch import Tensor, nn

from hil.calibration.states import Quantiser, States, SurfaceState, codes_of
from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Codes, Layout

MAX_CHOICES = 2**28


class _Cells(nn.Module):
    """One surface's free numbers: one for each cell, or `[count, layers, controls]` if tied."""

    controls: Tensor  # [rows, cols]: each cell's control within its layer

    def __init__(self, spec: SurfaceSpec, count: int, continuous: bool) -> None:
        super().__init__()
        self.spec, self.quantiser = spec, Quantiser(spec, continuous)
        shape = spec.shape if spec.tied is None else (spec.layers, spec.layer_controls)
        self.wanted = nn.Parameter(torch.randn(count, *shape, dtype=torch.complex64).sgn())
        self.register_buffer("controls", torch.tensor(spec.controls[0]), persistent=False)

    def forward(self, wanted: Tensor) -> SurfaceState:
        """The state of every cell, for free numbers shaped like `self.wanted`."""
        state = self.quantiser(wanted)
        if self.spec.tied is None:
            return state
        codes = None if state.codes is None else state.codes[..., self.controls]
        return SurfaceState(state.response[..., self.controls], codes)

    def summed(self, values: Tensor) -> Tensor:
        """`values` `[count, layers, rows, cols]` summed over each control, shaped like `wanted`."""
        if self.spec.tied is None:
            return values
        return torch.zeros_like(self.wanted).index_add(2, self.controls.ravel(), values.flatten(2))


class SurfaceWeights(nn.Module):
    """Trainable states of every surface. Each control is a free complex number, quantised on use.

    A control is one cell, or all the cells that are tied to each other.

    Calling it returns the `states` that a channel takes: for each surface by name, responses and
    codes `[count, layers, rows, cols]`. The gradient passes straight through the quantiser.

    Args:
        layout: The surfaces, from a bench, a twin or a channel.
        count: The number of states. One state holds for a whole batch.
        continuous: Let cells take any phase. They then have no codes, and suit only a model.

    Raises:
        InputError: States times cells times codes of a surface pass 2^28.
    """

    in_use = True  # False in a system that sends without the surfaces
    static = True  # False where other states are made from these, so these are not the ones sent

    def __init__(self, layout: Layout, count: int = 1, continuous: bool = False) -> None:
        super().__init__()
        largest = max(s.control_count * s.levels for s in layout.surfaces.values())
        if not continuous and count * largest > MAX_CHOICES:
            raise InputError("states times cells times codes of a surface pass the limit of 2^28")
        self.layout, self.count, self.continuous = layout, count, continuous
        self.cells = {
            name: _Cells(spec, count, continuous) for name, spec in layout.surfaces.items()
        }
        self._registered = nn.ModuleList(self.cells.values())

    def forward(self) -> States:
        return {name: cells(cells.wanted) for name, cells in self.cells.items()}

    def codes(self) -> Codes:
        """What a bench would be sent: each `[count, layers, rows, cols]`."""
        return codes_of(self())

    @torch.no_grad()
    def set_codes(self, codes: Codes) -> None:
        """Put every cell exactly on a code. Codes that break a tie are refused."""
        for name, cells in self.cells.items():
            given, spec = np.asarray(codes[name]), cells.spec
            if spec.tied is not None:
                given = spec.to_controls(spec.checked(given, batch=given.ndim == 4))
                given = given.reshape(-1, *cells.wanted.shape[1:])
            index = torch.tensor(given, device=cells.wanted.device).long()
            cells.wanted.copy_(cells.quantiser.table[index])

    @torch.no_grad()
    def scramble(self, rng: np.random.Generator) -> None:
        """Draw every control at random."""
        if not self.continuous:
            self.set_codes(self.layout.random_codes(self.count, rng))
            return
        for cells in self.cells.values():
            turns: Tensor = torch.from_numpy(rng.random(cells.wanted.shape))
            cells.wanted.copy_(torch.exp(2j * torch.pi * turns))

    @torch.no_grad()
    def confine(self) -> None:
        """Keep the free numbers within the unit disc, so that no cell becomes too set to change."""
        for cells in self.cells.values():
            cells.wanted.div_(cells.wanted.abs().clamp_min(1.0))
