"""A digital MIMO link: SVD precoding, water-filling, and Gray-coded PSK on each mode."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

MAX_BITS = 6  # that the loading rule puts on a symbol
_MARGIN = 2.576**2  # the squared distance to a wrong decision, in deviations: 1% of symbols err
_WINDOW = 10  # the most bits that a symbol can be made to carry


def water_filling(gains: Tensor, power: float) -> Tensor:
    """The powers that maximise capacity over modes of falling SNR `gains` `[..., modes]`."""
    floors = 1 / gains.double().clamp_min(1e-30)
    counts = torch.arange(1, gains.shape[-1] + 1, device=gains.device)
    level = ((power + floors.cumsum(-1)) / counts).amin(-1, keepdim=True)
    return (level - floors).clamp_min(0).to(gains.dtype)


def capacity(response: Tensor, noise_power: float, power: float) -> Tensor:
    """The bits that each use of each tone could carry, `[n, tones]`. It has a gradient."""
    gains = torch.linalg.svdvals(response).square() / noise_power
    return torch.log2(1 + gains * water_filling(gains.detach(), power)).sum(-1)


def _cheapest(needs: Tensor, count: Tensor, uses: int) -> Tensor:
    """`count` `[n]` bits as `[n, uses, tones, modes]`, so that the hungriest use needs least."""
    steps, order = needs.diff().flatten(2).sort(stable=True)
    totals = steps.cumsum(-1)[:, None].expand(-1, uses, -1, -1)
    ranks = totals.flatten(1).argsort(stable=True).argsort().view(totals.shape)
    taken = (ranks < count[:, None, None, None]).long()
    modes = (order // _WINDOW)[:, None].expand(taken.shape)
    return taken.new_zeros(*taken.shape[:3], needs.shape[2]).scatter_add(-1, modes, taken)


@dataclass(frozen=True)
class Modes:
    """How each of `n` samples goes over its fade."""

    precoder: Tensor  # [n, tones, tx, modes]
    combiner: Tensor  # [n, tones, modes, rx]
    bits: Tensor  # [n, uses, tones, modes]
    powers: Tensor  # the same

    @classmethod
    def of(
        cls, response: Tensor, noise_power: float, power: float, uses: int, bits: tuple[int, int]
    ) -> "Modes":
        """For `response` `[n, tones, rx, tx]`, to carry between the least and the most `bits`.

        Water-filling tells how many bits the fade carries. So many, within those bounds, go where
        they take least power. Each use's whole `power` then gives its symbols one error rate.
        """
        left, values, right = torch.linalg.svd(response.detach(), full_matrices=False)
        gains = (values.double().square() / noise_power).clamp_min(1e-30)
        orders = 2.0 ** torch.arange(1, _WINDOW + 1, device=gains.device, dtype=gains.dtype)
        # [n, tones, modes, 1 + bits]: the power that so many bits need.
        needs = pad(_MARGIN / 2 / torch.sin(math.pi / orders).square(), (1, 0)) / gains[..., None]
        fitting = needs[..., 1 : MAX_BITS + 1] <= water_filling(gains, power)[..., None]
        loads = _cheapest(needs, (uses * fitting.sum((1, 2, 3))).clamp(*bits), uses)
        powers = needs[:, None].expand(*loads.shape, -1).gather(-1, loads[..., None])[..., 0]
        powers = (power * powers / powers.sum(-1, keepdim=True)).nan_to_num()
        return cls(right.mH, left.mH, loads, powers.to(values.dtype))

    def modulate(self, bits: Tensor) -> Tensor:
        """Boolean `[n, bits]` as symbols `[n, uses, tones, tx]`. Those past the load are lost."""
        index, used = self._places()
        chosen = bits.gather(1, index.flatten(1).clamp_max(bits.shape[1] - 1)).view(index.shape)
        place = ((chosen & used).long() << self._shifts).sum(-1)
        for shift in (1, 2, 4, 8):  # undoes the Gray code
            place = place ^ (place >> shift)
        points = torch.exp(2j * math.pi * place / 2**self.bits) * self.powers.sqrt()
        return torch.einsum("ntxm,nutm->nutx", self.precoder, points)

    def demodulate(self, received: Tensor, count: int) -> Tensor:
        """`[n, count]`: 1 or -1 for each bit that was sent, as decided, and 0 for the others."""
        turns = torch.einsum("ntmr,nutr->nutm", self.combiner, received).angle() / (2 * math.pi)
        place = (turns * 2**self.bits).round().long() % 2**self.bits
        signs = 2.0 * (((place ^ (place >> 1))[..., None] >> self._shifts) & 1) - 1
        index, used = self._places()
        decided = signs.new_zeros(len(signs), count + _WINDOW)
        return decided.scatter_add(1, index.flatten(1), (signs * used).flatten(1))[:, :count]

    @property
    def _shifts(self) -> Tensor:
        return torch.arange(_WINDOW, device=self.bits.device)

    def _places(self) -> tuple[Tensor, Tensor]:
        """Where each symbol's bits stand among a sample's, and which of those it carries."""
        starts = self.bits.flatten(1).cumsum(1).view(self.bits.shape) - self.bits
        return starts[..., None] + self._shifts, self._shifts < self.bits[..., None]
