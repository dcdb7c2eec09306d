"""Joining new probes to those of an earlier opening of the same bench."""

from dataclasses import dataclass

import numpy as np

from hil.calibration.anchor import match_opening
from hil.calibration.measurements import Measurements
from hil.common.errors import RunError
from hil.common.layout import take
from hil.link.session import Session, Shot
from hil.sounding.watch import PATTERNS, Watch

_DRIFTED_DB = -22.0
_OVER_SCATTER_DB = 4.0


@dataclass(frozen=True)
class Joint:
    """This opening against an earlier one."""

    gains: np.ndarray  # [tones, rx, tx]
    change_db: float | None  # None if the room is the same, and only then do the gains hold


def rejoin(session: Session, earlier: Measurements, watch: Watch) -> Joint:
    """Measure some of the `earlier` patterns again. They become those of `watch`."""
    # The last ones too: nothing had checked the room since they were taken.
    rows = np.arange(len(earlier))
    again = earlier.rows((rows < PATTERNS // 2) | (rows >= len(rows) - PATTERNS // 2))
    shots = [Shot(take(again.codes, index)) for index in range(len(again))]
    # The second pass shows how far two readings differ by noise alone.
    passes = [list(session.run(shots, skip_faint=True)) for _ in range(2)]
    heard = []
    for shot, response, first, second in zip(shots, again.response, *passes, strict=True):
        if first and second:
            heard.append((response, first.response, second.response))
            watch.note(shot.codes, first)
    if len(heard) < len(again) // 2:
        raise RunError("the patterns that were measured before are now too faint to hear")
    before, now, repeated = np.swapaxes(heard, 0, 1)
    coherent = earlier.phase == "known"
    anchor, change = match_opening(before, now, coherent)
    change_db, scatter_db = 10 * np.log10([change, match_opening(now, repeated, coherent)[1]])
    same = change_db <= max(_DRIFTED_DB, scatter_db + _OVER_SCATTER_DB)
    return Joint(anchor.gains, None if same else float(change_db))
