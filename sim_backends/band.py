"""A smooth channel on every bin of a long buffer, from its value at a few frequencies."""

import math
from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev


def nodes_hz(sample_rate_hz: float, max_delay_s: float) -> np.ndarray:
    """Chebyshev frequencies, enough to interpolate delays up to `max_delay_s` to about -80 dB."""
    count = math.ceil(1.3 * np.pi * sample_rate_hz * max_delay_s) + 5
    return chebyshev.chebpts1(count) * sample_rate_hz / 2


@lru_cache(maxsize=8)
def interpolator(nodes: int, length: int) -> np.ndarray:
    """The matrix `[length, nodes]` from the nodes to the FFT bins, with the radios' own filters.

    The filters are flat to 0.38 of the sample rate and fall smoothly to nothing at half of it.
    """
    bins = np.fft.fftfreq(length)
    at_nodes = chebyshev.chebvander(chebyshev.chebpts1(nodes), nodes - 1)
    weights = chebyshev.chebvander(2 * bins, nodes - 1) @ np.linalg.inv(at_nodes)
    roll_off = np.cos(np.pi / 2 * np.clip((np.abs(bins) - 0.38) / 0.12, 0, 1)) ** 2
    return (roll_off[:, None] * weights).astype(complex)
