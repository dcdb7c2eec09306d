"""A twin model of your own, in one file. From this folder:

export METAHIL_ALLOW=own_model:LowRank
metahil calibrate sim-ris --set calibration.model=own_model:LowRank
"""

from typing import Any

import torch
from torch import Tensor, nn

import hil

RANK = 4


class LowRank(hil.calibration.Model):
    """The cells reach every tone and port pair through a few shared modes."""

    def __init__(self, layout: hil.Layout) -> None:
        super().__init__(layout)
        cells = sum(spec.layers * spec.cells for spec in layout.surfaces.values())
        self.into = nn.Parameter(torch.randn(cells, RANK, dtype=torch.complex64) / cells)
        self.out = nn.Parameter(torch.randn(RANK, *layout.shape, dtype=torch.complex64))

    def scattered(self, states: dict[str, Any]) -> Tensor:
        cells = torch.cat([states[name].response.flatten(1) for name in self.layout.surfaces], 1)
        return torch.tensordot(cells @ self.into, self.out, dims=1)
