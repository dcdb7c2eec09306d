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

    Each adjacent pair has a relative error of its own. The taps are not made symmetric: with few
    antennas, their asymmetry takes up the incident wave's direction, which the links cannot tell.
    """

    decay: Tensor

    def __init__(self, spec: SurfaceSpec) -> None:
        super().__init__()
        self.cols = spec.cols
        down, along = (
            torch.arange(1 - side, side) * pitch_m / min(spec.pitch_m)
            for side, pitch_m in zip(spec.shape[1:], spec.pitch_m, strict=True)
        )
        distance = torch.hypot(down[:, None], along)
        # Taps are stored without their expected decay, so that one prior and step fit them all.
        self.register_buffer("decay", torch.where(distance > 0, distance**-1.5, 0.0))
        self.taps = complex_zeros(spec.layers, *distance.shape)
        self.pair_error = complex_zeros(spec.layers, 2, spec.cells)  # along, down
        self.edge_error = complex_zeros(
            2, spec.cells
        )  # the first layer's sinks, the last's sources

    def forward(self, layer: int) -> Tensor:
        along, down = self.pair_error[layer]
        upper = torch.diag(along[:-1], 1) + torch.diag(down[: -self.cols], self.cols)
        matrix = offset_matrix(self.taps[layer] * self.decay) * (1 + upper + upper.T)
        # The links absorb the outer cells' gains, except inside the coupling. Giving that share
        # its own parameters spares descent a long, flat valley.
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


COUPLINGS: dict[str, type[OffsetCoupling | DenseCoupling]] = {
    "offset": OffsetCoupling,
    "dense": DenseCoupling,
}
