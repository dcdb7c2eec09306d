"""Whether a stopped scan still meets the room and the bench that it began in."""

import math

import numpy as np

from hil.calibration.measurements import Measurements
from hil.common.errors import RunError
from hil.common.layout import take
from hil.common.units import decibels
from hil.sounding.levels import Levels

_PATTERNS = 8
_READINGS = 16  # at least, so that the repeats show the noise
_SAME = 0.15  # of the amplitude. That is 1.2 dB, and so more than one step of an RSSI.
_DEVIATIONS = 5.0  # of the noise


def require_same_room(levels: Levels, earlier: Measurements, with_phase: bool) -> None:
    """Read the strongest of some earlier patterns again, and refuse readings that have changed.

    No common gain is allowed for, since a scan takes none out of its readings.

    Args:
        levels: Reads the open bench, whose positioners stand where `earlier` was taken.
        earlier: Readings at one position.
        with_phase: Compare phases too, and not only magnitudes.

    Raises:
        RunError: They differ by more than 15% in amplitude, and by clearly more than the noise.
    """
    rows = np.argsort(np.mean(np.abs(earlier.response) ** 2, axis=(1, 2, 3)))[-_PATTERNS:]
    passes = range(math.ceil(_READINGS / len(rows)))
    before = earlier.response[rows]
    again = np.array([[levels.read(take(earlier.codes, row)) for row in rows] for _ in passes])
    if not with_phase:
        before, again = np.abs(before), np.abs(again)
    now = again.mean(axis=0)
    power, change = np.mean(np.abs(before) ** 2), np.mean(np.abs(now - before) ** 2)
    noise = again.var(axis=0, ddof=1).mean()
    if change > max(_SAME**2 * power, _DEVIATIONS**2 * noise):
        raise RunError(
            "the room or the bench has changed since the scan stopped: its strongest patterns now "
            f"read {math.sqrt(change / power):.0%} differently, and their mean level has gone from "
            f"{decibels(power):.1f} to {Levels.power_db(now):.1f} {levels.unit}. Check the "
            "transmitter, the antennas and each positioner's zero. If they cannot be put back, "
            "scan into a new folder"
        )
