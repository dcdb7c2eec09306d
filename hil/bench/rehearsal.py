"""A fitted twin as a simulated bench's room, to rehearse on before the lab is free."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.common.settings import naming
from hil.config import Document

# Delays, in units of one over the span of the twin's tones.
_SPREAD, _REACH = 0.1, 3.0
_MAX_DELAY_S = 1e-6  # the simulated radio resolves no more of a lent room
_DELAYS = 129


class TwinRoom:
    """The twin in `folder`, scaled so that random patterns move the response by `-loss_db`.

    Between and beyond its tones it follows the shortest delay profile that fits them. Their common
    delay, which was the calibrating radio's, is taken out.
    """

    def __init__(self, folder: Path, loss_db: float) -> None:
        # By name, since a twin brings in torch and no other bench needs that.
        self._twin = twin = pkgutil.resolve_name("hil.calibration:load_twin")(folder)
        twin.require_one_position()
        if twin.phase != "known":
            raise InputError(f"the twin in {folder} was fitted without phase, so it is no room")
        self._tones_hz = tones_hz = np.array(twin.layout.tones_hz)
        self._span_hz = float(np.ptp(tones_hz))
        self._gains = np.full(len(tones_hz), 10 ** (-loss_db / 20) / twin.level, complex)
        if self._span_hz:
            seen = twin.references.response[:, np.argsort(tones_hz)]
            turn = np.angle(np.vdot(seen[:, :-1], seen[:, 1:]))
            self._gains *= np.exp(-1j * turn * tones_hz * (len(tones_hz) - 1) / self._span_hz)
        self._weights: dict[bytes, np.ndarray] = {}

    def require_fit(self, layout: Layout) -> None:
        """Refuse a bench that the twin does not describe. Its tones may lie between the twin's."""
        mine = self._twin.layout
        low_hz, high_hz = min(mine.tones_hz) - 1, max(mine.tones_hz) + 1
        if not self._span_hz or all(low_hz <= tone <= high_hz for tone in layout.tones_hz):
            mine = mine.model_copy(update={"tones_hz": layout.tones_hz})
        mine.require_same(layout, "simulation.twin")

    def __call__(self, codes: Mapping[str, np.ndarray], offsets_hz: np.ndarray) -> np.ndarray:
        if (band := offsets_hz.tobytes()) not in self._weights:
            self._weights[band] = self._interpolator(offsets_hz) * self._gains
        at_tones = self._twin.predict({name: array[None] for name, array in codes.items()})[0]
        return np.tensordot(self._weights[band], at_tones, 1)

    def _interpolator(self, offsets_hz: np.ndarray) -> np.ndarray:
        """The Wiener weights `[f, tones]` for an exponential delay profile."""
        if not self._span_hz:
            return np.ones((len(offsets_hz), 1))
        delays_s = np.linspace(-1, 1, _DELAYS) * min(_REACH / self._span_hz, _MAX_DELAY_S)
        profile = np.exp(-np.abs(delays_s) * self._span_hz / _SPREAD) + 1e-4
        wanted, known = (
            np.exp(-2j * np.pi * np.outer(hz, delays_s)) * np.sqrt(profile)
            for hz in (offsets_hz, self._tones_hz)
        )
        return wanted @ np.linalg.pinv(known, rtol=1e-3)


def twin_room(effects: Any, document: Document) -> TwinRoom | None:
    """The twin that `effects`, the `[simulation]` table of `document`, name, if any."""
    if effects.twin is None:
        return None
    with naming(f"{document.name}: simulation.twin"):
        return TwinRoom(document.folder / effects.twin, effects.twin_loss_db)
