"""What theory says of one short packet. An SNR is a ratio here, and a length is in channel uses."""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

URLLC_ERROR = 1e-5
_erfc = np.vectorize(math.erfc, otypes=[float])  # importing SciPy's costs more than a whole plan


def q(x: ArrayLike) -> np.ndarray:
    """The upper tail of the standard normal distribution."""
    return _erfc(np.divide(x, math.sqrt(2))) / 2


def crossing(falling: Callable[[float], float], low: float, high: float) -> float:
    """Where a falling function passes zero, or else the nearer end."""
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if falling(middle) > 0 else (low, middle)
    return (low + high) / 2


def capacity(snr: ArrayLike) -> np.ndarray:
    """Bits in each complex use."""
    return np.log2(np.add(1, snr))


def spread(snr: ArrayLike) -> np.ndarray:
    """The root of the channel's dispersion, in bits."""
    return np.sqrt(-np.expm1(-2 * np.log1p(snr))) / math.log(2)


def margin(length: ArrayLike, bits: int, snr: ArrayLike) -> np.ndarray:
    """By how many standard deviations the channel's information exceeds the packet's `bits`."""
    return np.sqrt(length) * (capacity(snr) - np.divide(bits, length)) / spread(snr)


def packet_error(length: ArrayLike, bits: int, snr: ArrayLike) -> np.ndarray:
    """The normal approximation (equation 9)."""
    return q(margin(length, bits, snr))


def shannon_length(bits: int, snr: float) -> int:
    """The shortest packet whose rate is within the capacity."""
    return math.ceil(round(bits / float(capacity(snr)), 9))


def urllc_length(bits: int, snr: float, error: float = URLLC_ERROR) -> int:
    """The shortest packet that is lost no more often than `error`."""
    rate, reserve = float(capacity(snr)), -NormalDist().inv_cdf(error) * float(spread(snr))
    return math.ceil(((reserve + math.sqrt(reserve**2 + 4 * rate * bits)) / (2 * rate)) ** 2)


def inversion_threshold(power_limit: float) -> float:
    """The least gain that a sensor inverts, in Rayleigh fading of mean gain 1 (equations 7, 8).

    `power_limit` is on the mean power, in units of the power that must arrive. The sensor is active
    with the probability `exp(-threshold)`.
    """
    from scipy.special import exp1

    return math.exp(crossing(lambda log: exp1(math.exp(log)) - power_limit, -700, 6))
