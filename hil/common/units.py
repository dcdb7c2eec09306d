"""Physical constants, and decibels."""

import numpy as np

SPEED_OF_LIGHT_M_S = 299_792_458.0


def decibels(power_ratio: float) -> float:
    return float(10 * np.log10(max(float(power_ratio), 1e-20)))
