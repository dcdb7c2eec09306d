"""Joining new probes to those of an earlier opening of the same bench."""

import numpy as np

from calibration.anchor import match_opening
from calibration.measurements import Measurements
from drivers.errors import RunError
from drivers.layout import take
from hil.link.session import Session, Shot

_PATTERNS = 16
_DRIFTED_DB = -22.0
_OVER_SCATTER_DB = 4.0


def rejoin(session: Session, earlier: Measurements) -> np.ndarray:
    """The gains `[tones, rx, tx]` of this opening against `earlier`, if the bench is the same."""
    again = earlier.rows(slice(_PATTERNS))
    shots = [Shot(take(again.codes, index)) for index in range(len(again))]
    # The second pass shows how far two readings differ by noise alone.
    passes = zip(*(list(session.run(shots, skip_faint=True)) for _ in range(2)), strict=True)
    heard = [
        (before, first.response, second.response)
        for before, (first, second) in zip(again.response, passes, strict=True)
        if first and second
    ]
    if len(heard) < len(again) // 2:
        raise RunError("the patterns that were measured before are now too faint to hear")
    before, now, repeated = np.swapaxes(heard, 0, 1)
    coherent = earlier.phase == "known"
    anchor, change = match_opening(before, now, coherent)
    change_db, scatter_db = 10 * np.log10([change, match_opening(now, repeated, coherent)[1]])
    if not change_db <= max(_DRIFTED_DB, scatter_db + _OVER_SCATTER_DB):
        raise RunError(
            f"the bench has changed by {change_db:.1f} dB since the run stopped, so its probes "
            "cannot be joined to new ones; they are kept, and a new run must start afresh"
        )
    return anchor.gains
