"""Whether a twin predicts held-out patterns better than their mean does, by more than chance."""

import math

import numpy as np
from scipy.special import stdtr

from hil.calibration.fitting.scoring import about_mean, mean_response, residual
from hil.calibration.measurements import Phase

SIGNIFICANCE_LEVEL = 0.005
_DIMENSION_PATTERNS = 256


def pitman_morgan(error_ratio: float, freedom: float, correlation: float = 0.0) -> float:
    """The one-sided p-value of the Pitman-Morgan test that two paired errors have equal power.

    `error_ratio` is the twin's error power over the mean's. A `correlation` of 0 between the two
    errors is the least favourable to the twin, and gives the F test.
    """
    if freedom < 1 or not math.isfinite(error_ratio + correlation):
        return 1.0
    spread = 2 * math.sqrt(max(error_ratio * (1 - correlation**2), 1e-20))
    return float(stdtr(freedom, (error_ratio - 1) * math.sqrt(freedom) / spread))


def independent_values(response: np.ndarray, phase: Phase) -> float:
    """How many independent real numbers one probe of `response` `[n, tones, rx, tx]` is worth.

    This is the stable rank of their covariance, so tones that move together count once.
    """
    varying = about_mean(response[:_DIMENSION_PATTERNS].astype(complex), phase)
    flat = varying.reshape(len(varying), -1)
    powers = np.linalg.eigvalsh((flat @ flat.conj().T).real)
    return float(powers.sum() / powers[-1]) if powers[-1] > 0 else 1.0


def p_value(measured: np.ndarray, predicted: np.ndarray, phase: Phase, values: float) -> float:
    """The chance that a twin no better than the mean predicts `measured` `[n, ...]` this well.

    Each row is a different pattern, and is worth `values` independent numbers.
    """
    if len(measured) < 2:
        return 1.0
    measured, predicted = measured.astype(complex), predicted.astype(complex)
    of_twin = residual(measured, predicted, phase)
    of_mean = residual(measured, mean_response(measured, phase), phase)
    twin_power, mean_power = np.vdot(of_twin, of_twin).real, np.vdot(of_mean, of_mean).real
    if not mean_power > 0:
        return 1.0
    correlation = np.vdot(of_twin, of_mean).real / math.sqrt(twin_power * mean_power or 1.0)
    return pitman_morgan(twin_power / mean_power, values * (len(measured) - 1), correlation)
