"""A stack in torchoptics: the peer of the stack benchmarks, and the oracle of the stack's tests."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torchoptics
from torch import Tensor, nn
from torchoptics.elements import PhaseModulator

from hil.common.geometry import SurfaceSpec


@contextmanager
def _precision(dtype: torch.dtype) -> Iterator[None]:
    before = torchoptics.get_default_dtype()
    torchoptics.set_default_dtype(dtype)
    try:
        yield
    finally:
        torchoptics.set_default_dtype(before)


class PeerStack:
    """Trainable `phases` `[layers, rows, cols]`, in their own precision.

    torchoptics writes a delay as `exp(+j k r)`, so its fields are the conjugates of ours.
    """

    def __init__(self, spec: SurfaceSpec, wavelength_m: float, phases: Tensor) -> None:
        assert spec.gap_m is not None
        self._spec, self._wavelength_m, self._dtype = spec, wavelength_m, phases.dtype
        with _precision(self._dtype):
            self.system = torchoptics.System(
                *(
                    PhaseModulator(nn.Parameter(phase.detach()), layer * spec.gap_m, spec.pitch_m)
                    for layer, phase in enumerate(phases)
                )
            )
        self.phases = list(self.system.parameters())

    def __call__(self, fields: Tensor) -> Tensor:
        """`fields` `[n, cells]` on the first layer, to those that leave the last, as one batch."""
        with _precision(self._dtype):
            grids = fields.unflatten(-1, self._spec.shape[1:])
            field = torchoptics.Field(grids, self._wavelength_m, spacing=self._spec.pitch_m)
            return self.system(field, propagation_method="DIM").data.flatten(-2)
