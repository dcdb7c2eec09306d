"""Diffraction between parallel layers, and any other operator that depends only on cell offset.

A delay is `exp(-j k r)`. Fields are complex `[..., cells]`, row by row.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from scipy.fft import next_fast_len
from scipy.signal import fftconvolve
from scipy.sparse.linalg import LinearOperator, svds
from torch import Tensor

from drivers.specs import SurfaceSpec

DENSE_UP_TO_CELLS = 256  # beyond this the FFT is faster than the matrix

Operator = Callable[[Tensor], Tensor]


def diffraction_kernel(
    spec: SurfaceSpec, wavelength_m: float, gap_m: Tensor, shift_m: Tensor | None = None
) -> Tensor:
    """The Rayleigh-Sommerfeld weight `[2 rows - 1, 2 cols - 1]` at each offset from the source.

    `shift_m` `[2]` moves the receiving layer down and along the rows. The result is differentiable
    in both, and has the precision of `gap_m`.
    """
    down_m, along_m = (
        torch.arange(1 - side, side, dtype=gap_m.dtype, device=gap_m.device) * pitch_m
        + (0.0 if shift_m is None else shift_m[axis])
        for axis, (side, pitch_m) in enumerate(zip(spec.shape[1:], spec.pitch_m, strict=True))
    )
    distance_m = torch.sqrt(down_m[:, None] ** 2 + along_m**2 + gap_m**2)
    weight = math.prod(spec.pitch_m) * gap_m / distance_m**2
    near_and_far = torch.complex(weight / (2 * math.pi * distance_m), weight / wavelength_m)
    return near_and_far * torch.exp(-2j * math.pi / wavelength_m * distance_m)


@lru_cache(maxsize=16)
def passive_kernel(spec: SurfaceSpec, wavelength_m: float) -> Tensor:
    """The nominal kernel (complex128), scaled down where its sampling would give it gain.

    That happens below a gap of two wavelengths or above half-wavelength pitch, and an optimiser
    would exploit it.
    """
    assert spec.gap_m is not None
    kernel = diffraction_kernel(spec, wavelength_m, torch.tensor(spec.gap_m, dtype=torch.float64))
    if spec.gap_m >= 1.999 * wavelength_m and max(spec.pitch_m) <= 0.5001 * wavelength_m:
        return kernel
    return kernel / max(1.0, _largest_gain(kernel, spec))


def _largest_gain(kernel: Tensor, spec: SurfaceSpec) -> float:
    if spec.cells <= DENSE_UP_TO_CELLS:
        return float(torch.linalg.matrix_norm(offset_matrix(kernel), 2))

    def product(taps: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return lambda field: fftconvolve(taps, field.reshape(spec.shape[1:]), "valid").ravel()

    taps = kernel.numpy()
    hop = LinearOperator((spec.cells,) * 2, product(taps), product(taps.conj()), dtype=complex)
    return float(svds(hop, 1, tol=1e-2, return_singular_vectors=False, random_state=0)[0])


def offset_matrix(kernel: Tensor) -> Tensor:
    """The matrix `[sources, sinks]` whose entries are `kernel` at the sink's offset."""
    rows, cols = ((side + 1) // 2 for side in kernel.shape)
    return kernel.unfold(0, rows, 1).unfold(1, cols, 1).flip(0, 1).reshape(rows * cols, -1)


def convolution(kernel: Tensor, dense: bool | None = None) -> Operator:
    """The exact operator of an offset `kernel`: a matrix for small layers, else a padded FFT."""
    rows, cols = ((side + 1) // 2 for side in kernel.shape)
    if rows * cols <= DENSE_UP_TO_CELLS if dense is None else dense:
        matrix = offset_matrix(kernel)
        return lambda field: field @ matrix
    size = [next_fast_len(side, real=True) for side in kernel.shape]
    spectrum = torch.fft.fft2(kernel, size)

    def apply(field: Tensor) -> Tensor:
        padded = torch.fft.fft2(field.unflatten(-1, (rows, cols)), size)
        full = torch.fft.ifft2(padded * spectrum)
        return full[..., rows - 1 : 2 * rows - 1, cols - 1 : 2 * cols - 1].flatten(-2)

    return apply
