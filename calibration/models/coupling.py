"""Mutual coupling within a layer, as a matrix `[sources, sinks]`."""

from typing import Literal

import torch
from torch import Tensor, nn

from hil.calibration.models.base import complex_zeros
from hil.calibration.propagation import offset_matrix
from hil.common.geometry import SurfaceSpec

Coupling = Literal["none", "offset", "dense"]

MAX_CELLS = {"offset": 1600, "dense": 400}  # in a layer


class OffsetCoupling(nn.Module):
    """Coupling that depends on the offset between two cells, as on a regular board.

    Each pair of cells side by side has a relative error of its own and, with `diagonals`, so has
    each pair that meets at a corner. Taps at opposite offsets may differ, which takes up what the
    links get wrong of the incident wave's direction.
    """

    decay: Tensor

    def __init__(self, spec: SurfaceSpec, diagonals: bool = False) -> None:
        super().__init__()
        # How far apart the numbers of such a pair are: along, down, and down to either side.
        self.apart = (1, spec.cols, *((spec.cols - 1, spec.cols + 1) if diagonals else ()))
        down, along = (
            torch.arange(1 - side, side) * pitch_m / min(spec.pitch_m)
            for side, pitch_m in zip(spec.shape[1:], spec.pitch_m, strict=True)
        )
        distance = torch.hypot(down[:, None], along)
        # Taps are stored without their expected decay, so that one prior and step fit them all.
        self.register_buffer("decay", torch.where(distance > 0, distance**-1.5, 0.0))
        self.taps = complex_zeros(spec.layers, *distance.shape)
        self.pair_error = complex_zeros(spec.layers, len(self.apart), spec.cells)
        # Those of the first layer's sinks, and those of the last layer's sources.
        self.edge_error = complex_zeros(2, spec.cells)

    def forward(self, layer: int) -> Tensor:
        return self.with_errors(offset_matrix(self.taps[layer] * self.decay), layer)

    def with_errors(self, matrix: Tensor, layer: int) -> Tensor:
        """`matrix` `[sources, sinks]` times the layer's errors by pair and by cell."""
        pairs = zip(self.pair_error[layer], self.apart, strict=True)
        first, *others = (torch.diag(errors[:-apart], apart) for errors, apart in pairs)
        upper = sum(others, first)
        matrix = matrix * (1 + upper + upper.T)
        # The links absorb the outer cells' gains, except inside the coupling. Giving that share
        # its own parameters spares the fit a long, flat valley.
        if layer == 0:
            matrix = matrix * (1 + self.edge_error[0])
        if layer == len(self.taps) - 1:
            matrix = matrix * (1 + self.edge_error[1, :, None])
        return matrix


class DenseCoupling(nn.Module):
    """Every cell coupled to every other, as through the walls of a reverberant room."""

    def __init__(self, spec: SurfaceSpec) -> None:
        super().__init__()
        self.matrix = complex_zeros(spec.layers, spec.cells, spec.cells)

    def forward(self, layer: int) -> Tensor:
        return self.matrix[layer] * self.matrix.shape[1] ** -0.5
