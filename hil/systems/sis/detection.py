"""The receiver: channel estimates from pilots, and decisions at each antenna or jointly."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

SURVIVORS = 64  # of the joint search; with 4 streams of 4-QAM that is every candidate
_CANDIDATES_AT_ONCE = 2**19
TINY = 1e-20


@dataclass(frozen=True)
class Reception:
    """One batch of blocks at the receiver. An objective is a function of this.

    Received values are in units of the batch's rms, and are differentiable on a model.
    """

    points: Tensor  # complex [order], the constellation
    labels: Tensor  # [blocks, uses, tones, streams], the indices of the points sent
    received: Tensor  # complex [blocks, uses, tones, ports], after any combiner
    response: Tensor  # complex [blocks, tones, ports, streams], from each block's pilots
    assumed: Tensor  # the response that the detector uses; its first axis may be 1
    noise_power: Tensor  # in one received value, from the pilots
    joint: bool

    @property
    def sent(self) -> Tensor:
        """Complex `[blocks, uses, tones, streams]`."""
        return self.points[self.labels]

    @cached_property
    def equalised(self) -> Tensor:
        """Estimates of `sent`: each antenna over its gain or, if joint, unbiased linear MMSE."""
        response, received = self.assumed, self.received
        if self.joint:
            matched = response.mH.to(torch.complex128)
            gram = matched @ matched.mH
            loaded = gram + (self.noise_power + 1e-9) * _identity(gram)
            weights = torch.linalg.solve_ex(loaded, matched).result.to(response.dtype)
            response = weights @ response
            received = (received.transpose(1, 2) @ weights.mT).transpose(1, 2)
        gains = response.diagonal(dim1=-2, dim2=-1)[:, None]
        return received * (gains.conj() / (power(gains) + TINY))

    @cached_property
    def error_power(self) -> Tensor:
        """The mean of each equalised stream's squared error, `[tones, streams]`."""
        return power(self.equalised - self.sent).mean((0, 1))

    def decided(self) -> Tensor:
        """The detector's labels `[blocks, uses, tones, streams]`."""
        if not self.joint:
            pieces = self.equalised.flatten().split(_CANDIDATES_AT_ONCE // len(self.points))
            nearest = [closeness(piece, self.points).argmax(-1) for piece in pieces]
            return torch.cat(nearest).view(self.labels.shape)
        return most_likely(self.received, self.assumed, self.points)


def power(values: Tensor) -> Tensor:
    """The squared magnitude, with a gradient at zero."""
    return values.real.square() + values.imag.square()


def closeness(values: Tensor, points: Tensor) -> Tensor:
    """Minus the squared distance `[..., order]` to each point, but for a constant."""
    return 2 * torch.view_as_real(values) @ torch.view_as_real(points).T - power(points)


def pilots(streams: int, uses: int) -> Tensor:
    """Orthogonal sequences `[uses, streams]` of unit magnitude."""
    return torch.exp(2j * torch.pi / uses * torch.outer(torch.arange(uses), torch.arange(streams)))


def estimate(heard: Tensor, sent: Tensor) -> tuple[Tensor, Tensor]:
    """The response `[blocks, tones, ports, streams]` and the noise power, by least squares.

    `heard` `[blocks, uses, tones, ports]` answers the pilots `sent`.
    """
    uses, streams = sent.shape
    heard = heard.permute(0, 2, 3, 1)
    response = heard @ sent.conj() / uses
    return response, power(heard - response @ sent.T).mean() * uses / (uses - streams)


def most_likely(received: Tensor, response: Tensor, points: Tensor) -> Tensor:
    """The labels whose image is nearest to `received`, by a tree search over the streams.

    The search is exact while all but one stream have at most `SURVIVORS` combinations.
    """
    blocks, uses, tones, _ = received.shape
    streams = response.shape[-1]
    basis, upper = torch.linalg.qr(response)
    turned = (received.transpose(1, 2) @ basis.conj()).flatten(0, 2)
    upper = upper.expand(blocks, -1, -1, -1).flatten(0, 1)
    rows = torch.arange(len(turned), device=turned.device)
    step = max(1, _CANDIDATES_AT_ONCE // (SURVIVORS * len(points)))
    found = [_search(turned[some], upper[some // uses], points) for some in rows.split(step)]
    return torch.cat(found).view(blocks, tones, uses, streams).transpose(1, 2)


def _search(turned: Tensor, upper: Tensor, points: Tensor) -> Tensor:
    """`turned` `[n, streams]` is triangular `upper` times the points sent, plus white noise."""
    paths = turned.new_zeros(len(turned), 1, 0, dtype=torch.long)
    costs = turned.real.new_zeros(len(turned), 1, 1)
    for stream in reversed(range(turned.shape[1])):
        later = (points[paths] * upper[:, None, stream, stream + 1 :]).sum(-1)
        left, gain = turned[:, stream, None] - later, upper[:, stream, stream, None]
        overlap = torch.view_as_real(left * gain.conj()) @ torch.view_as_real(points).T
        own = power(left)[..., None] - 2 * overlap + power(gain)[..., None] * power(points)
        costs = (costs + own).flatten(1)
        costs, kept = costs.topk(min(SURVIVORS if stream else 1, costs.shape[1]), largest=False)
        costs, kept = costs[..., None], kept[..., None]
        parents = paths.take_along_dim(kept // len(points), 1)
        paths = torch.cat([kept % len(points), parents], -1)
    return paths[:, 0]


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)
