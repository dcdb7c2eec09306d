"""A convolution's geometry, and complex convolutions done as real ones."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from hil.common.errors import InputError

Pair = tuple[int, int]


def as_real(images: Tensor) -> Tensor:
    """Complex `[n, c, h, w]` as real `[n, 2c, h, w]`, with no copy if the channels lie last."""
    if not images.is_complex():
        return images
    pixels = images.resolve_conj().permute(0, 2, 3, 1).contiguous()
    return torch.view_as_real(pixels).flatten(3).permute(0, 3, 1, 2)


def as_complex(images: Tensor) -> Tensor:
    """The inverse of `as_real`."""
    pixels = images.permute(0, 2, 3, 1).contiguous()
    return torch.view_as_complex(pixels.unflatten(3, (-1, 2))).permute(0, 3, 1, 2)


def real_matrix(weight: Tensor) -> Tensor:
    """Complex `[out, in, ...]` as real `[2 out, 2 in, ...]`, for alternating re and im parts."""
    if not weight.is_complex():
        return weight
    re, im = torch.view_as_real(weight.resolve_conj()).unbind(-1)
    rows = [torch.stack(pair, 2).flatten(1, 2) for pair in ((re, -im), (im, re))]
    return torch.stack(rows, 1).flatten(0, 1)


def mixed(images: Tensor, weight: Tensor) -> Tensor:
    """The pointwise convolution with `weight` `[out, in]`."""
    outputs = functional.conv2d(as_real(images), real_matrix(weight)[..., None, None])
    return as_complex(outputs) if images.is_complex() else outputs


def _pair(value: int | tuple[int, ...], name: str, least: int) -> Pair:
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or not all(isinstance(side, Integral) and side >= least for side in pair):
        raise InputError(f"{name} is one or two whole numbers from {least} up, not {value!r}")
    return int(pair[0]), int(pair[1])


@dataclass(frozen=True)
class Window:
    """Where a kernel's taps fall. `margins` are left, right, top and bottom."""

    size: Pair
    stride: Pair
    dilation: Pair
    margins: tuple[int, ...]
    mode: str

    @classmethod
    def of(
        cls,
        kernel_size: int | tuple[int, ...],
        stride: int | tuple[int, ...] = 1,
        padding: int | tuple[int, ...] | str = 0,
        dilation: int | tuple[int, ...] = 1,
        padding_mode: str = "zeros",
    ) -> Self:
        """From the arguments of `nn.Conv2d`."""
        size, steps = _pair(kernel_size, "kernel_size", 1), _pair(stride, "stride", 1)
        gaps = _pair(dilation, "dilation", 1)
        if padding == "same" and steps == (1, 1):
            rows, cols = (gap * (side - 1) for gap, side in zip(gaps, size, strict=True))
        elif isinstance(padding, str) and padding != "valid":
            raise InputError("padding is a number, 'valid' or, with a stride of 1, 'same'")
        else:
            sides = _pair(0 if isinstance(padding, str) else padding, "padding", 0)
            rows, cols = 2 * sides[0], 2 * sides[1]
        if padding_mode not in ("zeros", "reflect", "replicate", "circular"):
            raise InputError(f"nn.Conv2d has no padding_mode {padding_mode!r}")
        margins = (cols // 2, cols - cols // 2, rows // 2, rows - rows // 2)
        return cls(size, steps, gaps, margins, padding_mode.replace("zeros", "constant"))

    @classmethod
    def like(cls, conv: nn.Conv2d) -> Self:
        return cls.of(conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.padding_mode)

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    def output_size(self, height: int, width: int) -> Pair:
        padded = (height + sum(self.margins[2:]), width + sum(self.margins[:2]))
        rows, cols = (
            (side - gap * (size - 1) - 1) // step + 1
            for side, size, gap, step in zip(
                padded, self.size, self.dilation, self.stride, strict=True
            )
        )
        if min(rows, cols) < 1:
            raise InputError(f"the kernel does not fit into an input of {height}x{width}")
        return rows, cols

    def patches(self, images: Tensor) -> Tensor:
        """`[n, c, h, w]` to `[c, taps, uses]`, with a use for each image and output pixel."""
        padded = functional.pad(images, self.margins, self.mode).transpose(0, 1)
        for axis, size, gap, step in zip(
            (2, 3), self.size, self.dilation, self.stride, strict=True
        ):
            padded = padded.unfold(axis, gap * (size - 1) + 1, step)[..., ::gap]
        return padded.permute(0, 4, 5, 1, 2, 3).reshape(images.shape[1], self.taps, -1)

    def convolve(self, images: Tensor, kernel: Tensor) -> Tensor:
        """With `kernel` `[out, in, taps]`, or depthwise with `[in, taps]`."""
        values, kernel = as_real(images), kernel.unflatten(-1, self.size)
        if kernel.ndim == 4:
            outputs = self._slide(values, real_matrix(kernel), 1)
            return as_complex(outputs) if images.is_complex() else outputs
        if not images.is_complex():
            return self._slide(values, kernel[:, None], len(kernel))
        # Groups of one channel have a quick kernel in torch, and groups of two have none.
        re, im = (
            as_complex(self._slide(values, part.repeat_interleave(2, 0)[:, None], 2 * len(part)))
            for part in (kernel.real, kernel.imag)
        )
        return re.add(im, alpha=1j)

    def _slide(self, values: Tensor, weight: Tensor, groups: int) -> Tensor:
        left, right, top, bottom = self.margins
        if self.mode != "constant" or (left, top) != (right, bottom):
            values, left, top = functional.pad(values, self.margins, self.mode), 0, 0
        return functional.conv2d(
            values, weight, None, self.stride, (top, left), self.dilation, groups
        )
