"""Gaussian noise for a layer's outputs, at less cost than the convolution that makes them."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

_CACHED_VALUES = 2**17
_OFFSETS = 2**20


def noised(pixels: Tensor, spread: Tensor, generator: torch.Generator, training: bool) -> Tensor:
    """`pixels` `[n, values]`, overwritten, plus normal draws times a vector or matrix `spread`.

    A CPU draws on one thread, in half the convolution's time. A large training step there takes a
    random window of draws that were made once. Within each step they are still independent.
    """
    count = pixels.numel()
    if training and pixels.is_cpu and count > _CACHED_VALUES:
        start = int(torch.randint(_OFFSETS, (), generator=generator))
        draws = _stock(math.ceil(count / _OFFSETS))[start : start + count].view(pixels.shape)
    else:
        draws = torch.empty_like(pixels, memory_format=torch.contiguous_format)
        draws.normal_(generator=generator)
    return _Noised.apply(pixels, draws, spread)


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _stock(blocks: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn((blocks + 1) * _OFFSETS, dtype=torch.float32, generator=generator)


class _Noised(torch.autograd.Function):
    """Sums in place: a new array would cost as much as the sum, and no gradient needs the old."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor, draws: Tensor, spread: Tensor) -> Tensor:
        ctx.save_for_backward(draws)
        ctx.diagonal, total = spread.ndim == 1, pixels.detach()
        return total.addcmul_(draws, spread) if ctx.diagonal else total.addmm_(draws, spread)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None, Tensor]:
        (draws,) = ctx.saved_tensors
        if not ctx.diagonal:
            return slope, None, draws.T @ slope
        rows = max(1, _CACHED_VALUES // draws.shape[1]) if draws.is_cpu else len(draws)
        pieces = zip(draws.split(rows), slope.split(rows), strict=True)
        return slope, None, torch.stack([(a * b).sum(0) for a, b in pieces]).sum(0)
