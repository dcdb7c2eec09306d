"""The trained tables: for each slot and each cell, the code that each shade takes."""

import torch
from torch import Tensor

from hil.calibration.stack import InputState
from hil.calibration.states import States, SurfaceState
from hil.common.layout import Layout
from hil.layers.surfaces import SurfaceWeights

_START = 0.3  # of a cell's full response, so that every entry is still free to change


class Tables(SurfaceWeights):
    """One state for each slot and shade. A written pattern takes each cell from one of them.

    The board is the first layer of the first surface. All other cells hold their first state.
    """

    static = False

    def __init__(self, layout: Layout, slots: int, shades: int) -> None:
        super().__init__(layout, slots * shades)
        self.slots, self.shades = slots, shades
        self.name, self.spec = next(iter(layout.surfaces.items()))
        # Each slot starts as a random pattern of its own, which does not depend on the sample.
        start = _START * torch.randn(slots, 1, self.spec.cells, 2)
        with torch.no_grad():
            self._wanted.copy_(self._reachable(torch.view_as_complex(start)))

    @property
    def table(self) -> Tensor:
        """The response `[levels]` of each code of the board's cells."""
        return self.cells[self.name].quantiser.table

    @property
    def _wanted(self) -> Tensor:
        return self.cells[self.name].wanted[:, 0].view(self.slots, self.shades, -1)

    def _reachable(self, wanted: Tensor) -> Tensor:
        """`wanted`, but on the line through the cells' states if there are only two."""
        if len(table := self.table) > 2:
            return wanted
        way = (table[1] - table[0]).sgn()
        return table[0] + way * ((wanted - table[0]) * way.conj()).real

    def entries(self, hardness: float = 1.0) -> SurfaceState:
        """The board's tables, `[slots, shades, cells]`.

        With a `hardness` under 1, the responses have gone only that share of the way to the codes.
        """
        wanted = self._reachable(self._wanted)
        hard = self.cells[self.name].quantiser(wanted)
        if hardness == 1:
            return hard
        return SurfaceState(wanted + hardness * (hard.response - wanted).detach(), hard.codes)

    def look_up(self, shades: Tensor) -> SurfaceState:
        """The patterns `[n, slots, cells]` for the cells' `shades`, of the same shape."""
        entries = self.entries()
        assert entries.codes is not None
        return SurfaceState(
            *(
                table.transpose(0, 1).gather(0, shades)
                for table in (entries.response, entries.codes)
            )
        )

    def showing(self, patterns: SurfaceState) -> States:
        """The states of every surface under `patterns` `[n, slots, cells]`, sample by sample."""
        states = {name: cells(cells.wanted[:1].detach()) for name, cells in self.cells.items()}
        held = states[self.name]
        assert patterns.codes is not None
        assert held.codes is not None
        states[self.name] = InputState(
            _on_first_layer(patterns.response, held.response),
            _on_first_layer(patterns.codes, held.codes),
        )
        return states


def _on_first_layer(patterns: Tensor, held: Tensor) -> Tensor:
    first = patterns.reshape(-1, 1, *held.shape[2:])
    return torch.cat([first, held[:, 1:].expand(len(first), -1, -1, -1)], 1)
