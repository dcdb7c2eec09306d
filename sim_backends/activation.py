"""Cells whose transmission follows the power that falls on them.

They follow its mean over a burst, as a cell that rectifies its own bias does. A burst is therefore
scaled and not distorted, and the response depends on how hard the bench is driven.
"""

from collections.abc import Callable

import numpy as np

from hil.sim_backends.effects import SurfaceEffects

# What is sent, in milliwatts: the covariance `[tx, tx]` of antennas that share a band, or one
# number for an instrument that sends one frequency from one antenna at a time.
Drive = np.ndarray | float


def _saturating(incident_mw: np.ndarray, level_mw: float) -> np.ndarray:
    passed = level_mw / (level_mw + incident_mw)  # of the power
    return np.sqrt(passed)


LAWS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {"saturating": _saturating}


def activated(field: np.ndarray, drive: Drive, effects: SurfaceEffects) -> np.ndarray:
    """`field` `[f, cells, tx]`, which is for unit waves at the antennas, behind such cells."""
    if effects.activation is None:
        return field
    if isinstance(drive, np.ndarray):
        incident_mw = ((field @ drive) * field.conj()).real.sum(2, keepdims=True).mean(0)
    else:
        incident_mw = drive * np.abs(field) ** 2
    return field * LAWS[effects.activation](incident_mw, 10 ** (effects.activation_dbm / 10))
