"""A quick pass through a fitted stack whose every cell looks its state up, sample by sample."""

import math

import torch
from torch import Tensor

from hil.calibration.models.base import Model
from hil.calibration.models.network import Network
from hil.calibration.propagation import convolution
from hil.calibration.states import SurfaceState


class LookupPass:
    """A network model of one surface, for training tables of states on it.

    The hops and the coupling are built once, and the cells' faults are applied to the tables, not
    to each sample. Coupling is taken to its first order, and the gradient leaves it out. Score a
    result on the model itself.

    Args:
        model: One that `suits`. Its parameters must not change afterwards.
        port: The transmit port that sends.
    """

    @staticmethod
    def suits(model: Model) -> bool:
        """Whether `model` is a network model of one surface."""
        return type(model) is Network and len(model.routes) == 1

    @torch.no_grad()
    def __init__(self, model: Model, port: int) -> None:
        assert isinstance(model, Network)
        (route,) = model.routes.values()
        layers = range(route.spec.layers)
        self.model, self._table = model, route.table
        self._loads = route.loads_by_code()
        centred = (self._table - self._table.mean())[:, None, None]
        self._slope = (centred.conj() * self._loads).sum(0) / centred.abs().square().sum()
        self._coupling = [route.coupling(k) for k in layers if route.coupling and route.orders]
        self._hops = [
            convolution(route.hop_kernel(*e))
            for e in zip(route.gap_error, route.shift, strict=True)
        ]
        scale = model.scale[..., port]
        self._into = route.into[:, port, None]
        self._out = route.out * scale[:, None] / math.sqrt(route.spec.cells)
        self._direct = scale * model.direct[..., port]

    def __call__(self, tables: SurfaceState, index: Tensor) -> Tensor:
        """The response `[n, tones, rx]` when each cell takes the entry `index` `[n, rows, cols]`.

        `tables` is `[entries, layers, rows, cols]`. An entry whose response lies off its code
        moves the cell's fitted load by as much, times that cell's slope.
        """
        assert tables.codes is not None
        codes, index = tables.codes.flatten(2), index.flatten(1)
        off_code = tables.response.flatten(2) - self._table[codes]
        loads = self._loads.gather(0, codes) + self._slope * off_code
        field = self._into  # [tones, n, cells]
        for layer, entries in enumerate(loads.unbind(1)):
            load = entries.gather(0, index)
            field = self._hops[layer - 1](field) if layer else field
            if self._coupling:
                field = field + (load * field).detach() @ self._coupling[layer]
            field = load * field
        return (field @ self._out).transpose(0, 1) + self._direct
