"""Joining new probes to those of an earlier opening of the same bench."""

import numpy as np

from calibration.anchor import match_opening
from calibration.fitting.scoring import decibels, noise_floor_db
from calibration.measurements import Measurements
from drivers.errors import RunError
from drivers.layout import take
from hil.link.session import Session, Shot

_PATTERNS = 16
_DRIFTED_DB = -22.0
_OVER_FLOOR_DB = 6.0  # two noisy readings alone differ by 3 dB over the floor


def rejoin(session: Session, earlier: Measurements) -> np.ndarray:
    """The gains `[tones, rx, tx]` of this opening against `earlier`, if the bench is the same."""
    again = earlier.rows(slice(_PATTERNS))
    shots = (Shot(take(again.codes, index)) for index in range(len(again)))
    readings = list(session.run(shots, skip_faint=True))
    heard = [reading for reading in readings if reading]
    if len(heard) < len(again) // 2:
        raise RunError("the patterns that were measured before are now too faint to hear")
    before = again.response[[reading is not None for reading in readings]]
    now = np.array([reading.response for reading in heard])
    anchor, change = match_opening(before, now, coherent=earlier.phase == "known")
    floor_db = noise_floor_db(earlier)
    if floor_db is None:
        noise_power = np.mean([reading.noise_power for reading in heard])
        floor_db = decibels(noise_power / np.abs(now).var(0).mean())
    if decibels(change) > max(_DRIFTED_DB, floor_db + _OVER_FLOOR_DB):
        raise RunError(
            f"the bench has changed by {decibels(change):.1f} dB since the run stopped, so its "
            "probes cannot be joined to new ones; they are kept, and a new run must start afresh"
        )
    return anchor.gains
