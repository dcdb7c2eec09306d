"""Taking probes on an open bench, and recording them as they come."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import tee
from pathlib import Path

import numpy as np

from calibration.journal import Journal
from calibration.measurements import Measurements, checked_batch
from drivers.errors import RunError
from drivers.layout import Codes, CodesLike, count, take
from drivers.progress import progress
from hil.bench import Bench
from hil.link.session import Instrument, Session, Shot

NO_EFFECT = (
    "the surface does not move the channel: its board acknowledges each pattern, but the response "
    "stays the same. The cells are probably not switching (check the board's bias supply and its "
    "cable to the panel), or the antennas do not point at the surface"
)
_MAX_FAINT = 0.2


def sounding_instrument(bench: Bench) -> Instrument:
    """What the bench file sounds with."""
    return bench.file.bench.sound_with or ("analyzer" if bench.analyzer else "radio")


class Prober:
    """Measures patterns of one batch of `codes`, in any order and as often as asked."""

    def __init__(self, bench: Bench, codes: Codes, instrument: Instrument | None = None) -> None:
        self._codes = codes
        candidates = take(codes, slice(int(np.clip(count(codes) // 64, 1, 8))))
        self.session = Session(bench, candidates, instrument or sounding_instrument(bench))
        self._start_s = bench.clock.now_s()
        self._noise_power = np.zeros(bench.layout.rx)  # summed over the probes
        self._heard = 0
        self.faint = 0  # probes that nulled the channel, and gave no reading
        self.empty = Measurements(
            bench.layout,
            take(codes, slice(0)),
            np.zeros((0, *bench.layout.shape)),
            "per tone" if self.session.path.coherence == "none" else "known",
            provenance=bench.provenance,
        )
        self._store = Journal(None, self.empty)

    def journal(self, path: Path | None) -> AbstractContextManager[Journal | None]:
        """A journal for these probes, if there is a `path` for one."""
        return nullcontext() if path is None else Journal(path, self.empty)

    def take(self, indices: np.ndarray, journal: Journal | None = None) -> None:
        """Measure the patterns at `indices`. Give every call the same `journal`, or none.

        A journal holds the only copy of the probes, so memory does not grow with them.
        """
        self._store = journal or self._store
        shots, sent = tee(Shot(take(self._codes, index)) for index in indices)
        with progress(f"Sounding {len(indices)} patterns", len(indices)) as tick:
            for reading, shot in zip(self.session.run(shots, skip_faint=True), sent, strict=True):
                tick()
                if reading is None:
                    self._note_faint()
                    continue
                time_s = reading.time_s - self._start_s
                self._store.append(shot.codes, reading.response, time_s, reading.drift)
                self._noise_power += reading.noise_power
                self._heard += 1

    @property
    def measurements(self) -> Measurements:
        """Everything so far, in memory."""
        return self.collected(mapped=False)

    def collected(self, mapped: bool) -> Measurements:
        """Everything so far. If `mapped`, a journal's probes stay in its file until used."""
        noise_power = self._noise_power / max(self._heard, 1)
        return replace(
            self.empty,
            noise_power=tuple(noise_power.tolist()) if noise_power.any() else None,
            **self._store.arrays(mapped),
        )

    def _note_faint(self) -> None:
        self.faint += 1
        if self.faint > _MAX_FAINT * max(self._heard + self.faint, 50):
            raise RunError("over a fifth of the probes are too faint to read; raise the gains")


def sound(bench: Bench, codes: CodesLike, journal: Path | None = None) -> Measurements:
    """Measure an open bench under each of `codes` `[n, layers, rows, cols]`, with drift taken out.

    A pattern that nulls the channel gives no reading, and is left out. With a `journal`, the
    result's arrays are mapped from that file, and take no memory of their own.
    """
    checked = checked_batch(bench.layout, codes)
    prober = Prober(bench, checked)
    with prober.journal(journal) as recorder:
        prober.take(np.arange(count(checked)), recorder)
    return prober.collected(mapped=True)
