"""Surface states as trainable weights."""

import numpy as np
import torch
from torch import Tensor, nn

from hil.calibration.states import Quantiser, States, codes_of
from hil.common.errors import InputError
from hil.common.layout import Codes, Layout

MAX_CHOICES = 2**28


class _Cells(nn.Module):
    def __init__(self, quantiser: Quantiser, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.quantiser = quantiser
        self.wanted = nn.Parameter(torch.randn(shape, dtype=torch.complex64).sgn())


class SurfaceWeights(nn.Module):
    """Trainable states of every surface. Each cell is a free complex number, quantised on use.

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
        largest = max(s.layers * s.cells * s.levels for s in layout.surfaces.values())
        if not continuous and count * largest > MAX_CHOICES:
            raise InputError("states times cells times codes of a surface pass the limit of 2^28")
        self.layout, self.count, self.continuous = layout, count, continuous
        self.cells = {
            name: _Cells(Quantiser(spec, continuous), (count, *spec.shape))
            for name, spec in layout.surfaces.items()
        }
        self._registered = nn.ModuleList(self.cells.values())

    def forward(self) -> States:
        return {name: cells.quantiser(cells.wanted) for name, cells in self.cells.items()}

    def codes(self) -> Codes:
        """What a bench would be sent: each `[count, layers, rows, cols]`."""
        return codes_of(self())

    @torch.no_grad()
    def set_codes(self, codes: Codes) -> None:
        """Put every cell exactly on a code."""
        for name, cells in self.cells.items():
            index = torch.tensor(np.asarray(codes[name]), device=cells.wanted.device).long()
            cells.wanted.copy_(cells.quantiser.table[index])

    @torch.no_grad()
    def scramble(self, rng: np.random.Generator) -> None:
        """Draw every cell at random."""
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
