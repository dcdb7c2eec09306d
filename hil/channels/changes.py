"""A twin whose room has changed at random, so that training has something to learn of."""

from typing import Any

import torch
from torch import Tensor

from hil.calibration.states import States
from hil.channels.seam import Channel, Forecasts, Wrapper, capability, through
from hil.sounding.cascade import last_cells, last_controls, last_layers


class ChangedRoom(Wrapper):
    """For each of `blocks`, up to a share `most` of the response's power takes new paths.

    The new direct path and cascade are Rayleigh, at the levels of the twin's reference patterns,
    and alike on every tone.
    """

    def __init__(self, channel: Channel, blocks: int, most: float) -> None:
        self.inner, self.layout = channel, channel.layout
        inner = capability(channel, Forecasts)
        assert inner is not None
        cells, known = last_cells(self.layout), inner.twin.references.response
        drawn: dict[str, Any] = {"generator": inner.generator, "device": inner.generator.device}
        share = most * torch.rand(blocks, 1, 1, 1, **drawn)
        powers = [
            float((abs(known.mean(0)) ** 2).mean()),
            *[float(known.var(0).mean() / cells)] * cells,
        ]
        terms = torch.randn(blocks, 1 + cells, *known.shape[2:], dtype=torch.complex64, **drawn)
        self._terms = terms * (share * share.new_tensor(powers)[:, None, None]).sqrt()
        self._kept = (1 - share).sqrt()
        self._controls = {
            name: torch.tensor(last_controls(self.layout.surfaces[name]), device=share.device)
            for name in last_layers(self.layout)
        }

    def __call__(self, states: States, symbols: Tensor) -> Tensor:
        terms = self._terms[:, :1]
        if states:
            cells = [
                states[name].response[:, -1].flatten(1)[:, controls]
                for name, controls in self._controls.items()
            ]
            terms = terms + self._driven(torch.cat(cells, 1)[:, None], slice(1, None))
        new = through(terms.expand(-1, *self.layout.shape), symbols)
        return self.inner(states, self._kept * symbols) + new

    def probed(self, responses: Tensor, drive: Tensor) -> Tensor:
        """The twin's `responses` `[1, patterns, values]` to `drive`, as each block has them."""
        new = self._driven(drive[None], slice(drive.shape[1]))[:, :, None]
        return self._kept[..., 0] * responses + new.expand(-1, -1, *self.layout.shape).flatten(2)

    def _driven(self, drive: Tensor, terms: slice) -> Tensor:
        """`drive` `[blocks or 1, patterns, terms]` to `[blocks, patterns, rx, tx]`."""
        return (drive @ self._terms[:, terms].flatten(2)).unflatten(2, self._terms.shape[2:])
