"""An ideal surface or stack: the cells' responses, with free space between the layers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hil.calibration.activation import Activation
from hil.calibration.propagation import Operator, fixed_convolution, passive_kernel
from hil.calibration.states import SurfaceState
from hil.common.geometry import SurfaceSpec


@dataclass(frozen=True)
class InputState(SurfaceState):
    """States of a stack that differ only in the first layer, on which an input is written.

    A model may then carry its few receive ports back through the other layers, once for all.
    """


class Stack(nn.Module):
    """Carries fields through the layers of `spec`.

    With one set of responses the stack is linear, so carry the few feed fields through it and
    multiply the result by the batch of symbols, rather than carrying the batch. That does not hold
    with an `activation`, which acts on the wave that reaches each layer after the first.
    """

    kernel: Tensor

    def __init__(
        self, spec: SurfaceSpec, wavelength_m: float, dtype: torch.dtype = torch.complex64
    ) -> None:
        super().__init__()
        self.spec = spec
        self.activation: Activation | None = None
        kernel = passive_kernel(spec, wavelength_m) if spec.layers > 1 else torch.ones(1, 1)
        self.register_buffer("kernel", kernel.to(dtype), persistent=False)
        self._hops: dict[torch.device, Operator] = {}

    def forward(self, fields: Tensor, responses: Tensor) -> Tensor:
        """`fields` `[n, feeds, cells]` on the first layer, to those that leave the last.

        `responses` is `[n, layers, rows, cols]`. Either `n` may be 1.
        """
        first, *others = responses.flatten(2).unsqueeze(2).unbind(1)
        fields = fields * first
        for response in others:
            fields = self._hop()(fields)
            fields = (self.activation(fields) if self.activation else fields) * response
        return fields

    def between(self, into: Tensor, state: SurfaceState, out: Tensor) -> Tensor:
        """The response `[n, tones, rx, tx]` through links `[n or 1, tones, ports, cells]`."""
        if self.activation or not isinstance(state, InputState) or max(len(into), len(out)) > 1:
            fields = self(into.flatten(1, 2), state.response)
            return out @ fields.unflatten(1, into.shape[1:3]).transpose(2, 3)
        back = out[0]
        for response in reversed(state.response[0, 1:].flatten(1).unbind()):
            back = self._hop()(back * response)  # the hop is reciprocal
        return torch.einsum(
            "nc,trcx->ntrx", state.response[:, 0].flatten(1), back[..., None] * into[0, :, None].mT
        )

    def _hop(self) -> Operator:
        if self.kernel.device not in self._hops:
            self._hops[self.kernel.device] = fixed_convolution(self.kernel)
        return self._hops[self.kernel.device]
