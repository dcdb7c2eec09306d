"""Any linear layer on one antenna pair: one surface state for each weight."""

from typing import Self

import torch
from torch import Tensor, nn

from calibration.fitting.scoring import decibels
from calibration.states import SurfaceState
from calibration.twin import Twin
from drivers.errors import InputError
from drivers.layout import Layout
from hil.channels.seam import Channel
from hil.layers.search import find_states, random_flat, slopes
from hil.layers.surfaces import SurfaceWeights

MAX_CODES = 2**26  # weights times cells
_WEIGHTS_AT_ONCE = 512
_RMS_LEVELS = 1.5  # the weights' rms, in units of the response under random patterns
_PEAK_LEVELS = 4.0  # beyond this the states leave the range that calibration saw
_AUDIBLE_NOISE = 4.0
_AUDIBLE_ERROR = 3.0


class OtaLinear(nn.Linear):
    """`nn.Linear`, with its multiplications done by the channel.

    Inputs are paired into complex symbols. For each complex weight the surface takes a state whose
    response is that weight, the whole batch is sent under it, spread over the tones, and the
    receiver adds the results. Call `realise` once the weights are trained, then set `channel`;
    without one, the layer is an ordinary digital one.
    """

    profile: Tensor  # complex [tones]: the response that stands for a weight of 1
    sent: Tensor  # bool [weights]: those large enough to be heard; the others count as 0
    pair: Tensor  # the receive and the transmit port

    def __init__(
        self, in_features: int, out_features: int, layout: Layout, bias: bool = True
    ) -> None:
        super().__init__(in_features, out_features, bias)
        self.pairs = (in_features + 1) // 2
        weights = out_features * self.pairs
        if weights * sum(s.layers * s.cells for s in layout.surfaces.values()) > MAX_CODES:
            raise InputError(f"{weights} states of these surfaces pass the limit of 2^26 codes")
        self.surfaces = SurfaceWeights(layout, weights)
        self.register_buffer("profile", torch.zeros(layout.tones, dtype=torch.complex64))
        self.register_buffer("sent", torch.zeros(weights, dtype=torch.bool))
        self.register_buffer("pair", torch.zeros(2, dtype=torch.long))
        self.channel: Channel | None = None
        self.power_db = 0.0

    @classmethod
    def from_linear(cls, linear: nn.Linear, twin: Twin, seed: int = 0) -> Self:
        """A realised copy of a trained layer."""
        layer = cls(linear.in_features, linear.out_features, twin.layout, linear.bias is not None)
        layer.load_state_dict(linear.state_dict(), strict=False)
        layer.to(linear.weight.device).realise(twin, seed)
        return layer

    @property
    def realised(self) -> bool:
        return bool(self.profile.any())

    @torch.no_grad()
    def realise(self, twin: Twin, seed: int = 0) -> float:
        """Choose the states. Returns the error of the weights as the twin predicts them, in dB."""
        if twin.phase != "known":
            raise InputError("complex weights need a twin that was fitted with phase")
        weights = self._paired(self.weight).conj().flatten()
        if not weights.any():
            raise InputError("every weight is zero, so there is nothing to send")
        codes = random_flat(twin, 8, seed)
        pairs = [(rx, tx) for rx in range(twin.layout.rx) for tx in range(twin.layout.tx)]
        spread = twin.model.predict(twin.references.codes).var(0).sum(0)
        pair = max(pairs, key=lambda ports: spread[ports])
        # Every tone must carry the same weight. The cheapest way is along the cells' common shape.
        shape = torch.linalg.svd(
            slopes(twin, codes, pair)[1].flatten(0, 1), full_matrices=False
        ).Vh[0]
        size = weights.abs()
        scale = twin.level * min(
            _RMS_LEVELS / size.square().mean().sqrt(), _PEAK_LEVELS / size.max()
        )
        self.profile.copy_(shape * scale * twin.layout.tones**0.5)
        # A state near a null would lose its frame, so small weights round to 0 or to a floor.
        noise = float(twin.noise_power[pair[0]])
        floor = (_AUDIBLE_NOISE * noise**0.5 + _AUDIBLE_ERROR * twin.error_power**0.5) / scale
        self.sent.copy_(size > floor / 2)
        targets = (weights.sgn() * size.clamp_min(floor))[:, None] * self.profile
        chosen, reached = find_states(twin, targets, pair, seed)
        self.surfaces.set_codes(chosen)
        self.pair.copy_(torch.tensor(pair))
        error = reached / self.profile * self.sent[:, None] - weights[:, None]
        return decibels(float(error.abs().square().mean() / size.square().mean()))

    def forward(self, input: Tensor) -> Tensor:
        if self.channel is None:
            return super().forward(input)
        return self.over(self.channel, input)

    def over(self, channel: Channel, inputs: Tensor) -> Tensor:
        """The layer's output for real `inputs` `[..., in_features]`, through `channel`."""
        if not self.realised:
            raise InputError("call realise(twin) before sending the layer through a channel")
        tones, rx = channel.layout.tones, int(self.pair[0])
        samples = self._paired(inputs.reshape(-1, self.in_features))
        # [pairs, uses, tones], at one scale that keeps the strongest input within the power limit.
        columns = nn.functional.pad(samples.T, (0, -len(samples) % tones)).unflatten(1, (-1, tones))
        strongest = columns.detach().abs().square().mean((1, 2)).max().sqrt().clamp_min(1e-12)
        gain = 10 ** (self.power_db / 20) / strongest
        port = nn.functional.one_hot(self.pair[1], channel.layout.tx)
        states = self.surfaces()
        total = columns.new_zeros(self.out_features, *columns.shape[1:])
        for index in self.sent.nonzero()[:, 0].split(_WEIGHTS_AT_ONCE):
            some = {
                name: SurfaceState(state.response[index], state.codes[index])
                for name, state in states.items()
                if state.codes is not None
            }
            received = channel(some, (gain * columns[index % self.pairs])[..., None] * port)
            total = total.index_add(0, index // self.pairs, received[..., rx])
        outputs = (total / (gain * self.profile)).real.flatten(1).T[: len(samples)]
        outputs = outputs.reshape(*inputs.shape[:-1], self.out_features)
        return outputs if self.bias is None else outputs + self.bias

    def _paired(self, values: Tensor) -> Tensor:
        padded = nn.functional.pad(values.float(), (0, self.in_features % 2))
        return torch.complex(padded[:, 0::2], padded[:, 1::2])
