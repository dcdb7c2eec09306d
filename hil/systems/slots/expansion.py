"""The twin to first order about each slot's own patterns, which makes a training step cheap."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from hil.calibration.states import SurfaceState

_STEPS_KEPT = 16


class Expansion(nn.Module):
    """Each slot's field as a constant plus a term for each cell.

    A coupled twin costs a matrix product for every reading. A slot's patterns are much alike, so
    the twin's mean value and mean slopes over a few of them hold most of what coupling does there.
    All of this is in the `state_dict`, so that a resumed training goes on as an unbroken one does.
    """

    slopes: Tensor  # [slots, 2, 2, cells]: of the field's I and Q, against each cell's I and Q
    constant: Tensor  # [slots, 2]

    def __init__(self, slots: int, cells: int) -> None:
        super().__init__()
        self.register_buffer("slopes", torch.zeros(slots, 2, 2, cells))
        self.register_buffer("constant", torch.zeros(slots, 2))
        self._steps = 0

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._steps)

    def set_extra_state(self, state: Tensor) -> None:
        self._steps = int(state)

    def step(self) -> bool:
        """Count a training step, and say whether it is time to `renew`."""
        self._steps += 1
        return (self._steps - 1) % _STEPS_KEPT == 0

    @torch.enable_grad()
    def renew(self, twin: Callable[[SurfaceState], Tensor], patterns: SurfaceState) -> None:
        """Expand `twin`, which gives fields `[n, slots]`, about `patterns` `[n, slots, cells]`."""
        response = patterns.response.detach().requires_grad_()
        fields = torch.view_as_real(twin(SurfaceState(response, patterns.codes)))
        # Two passes, since a twin that was fitted to magnitudes need not be analytic.
        slopes = [
            torch.autograd.grad(part.sum(), response, retain_graph=True)[0].mean(0)
            for part in fields.unbind(2)
        ]
        self.slopes = torch.stack([_parts(slope) for slope in slopes], 1)
        centre = _parts(response.detach().mean(0))
        self.constant = fields.detach().mean(0) - (self.slopes * centre[:, None]).sum((2, 3))

    def terms(self, entries: Tensor) -> Tensor:
        """What each of the tables' responses `[slots, shades, cells]` adds to I and to Q."""
        slopes = self.slopes[:, :, :, None]
        return slopes[:, :, 0] * entries.real[:, None] + slopes[:, :, 1] * entries.imag[:, None]

    def random_power(self, table: Tensor) -> Tensor:
        """The power by which random codes of `table` `[levels]` move the field."""
        return self.slopes.square().sum() / (2 * len(self.slopes)) * table.var(correction=0)


def _parts(values: Tensor) -> Tensor:
    return torch.stack([values.real, values.imag], 1)
