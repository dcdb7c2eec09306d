"""Taking probes on an open bench, and recording them as they come."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import tee
from pathlib import Path

import numpy as np

from calibration.journal import Journal, read_journal
from calibration.measurements import Measurements, checked_batch
from drivers.errors import RunError
from drivers.layout import Codes, CodesLike, count, take
from drivers.progress import progress
from hil.bench import Bench
from hil.link.reading import Reading
from hil.link.session import Instrument, Session, Shot
from hil.sounding.rejoin import rejoin

NO_EFFECT = (
    "the surface does not move the channel: its board acknowledges each pattern, but the response "
    "stays the same. The cells are probably not switching (check the board's bias supply and its "
    "cable to the panel), or the antennas do not point at the surface"
)
_MAX_FAINT = 0.2
_FEWEST_TO_REJOIN = 8  # fewer cannot fix the gains, so their file is set aside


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
        # Of an interrupted run: its patterns and the gains that join on to it, or its replay.
        self._known: set[bytes] = set()
        self._gains: np.ndarray | None = None
        self._replayed = self.empty.response

    def journal(
        self, path: Path | None, resume: bool = False
    ) -> AbstractContextManager[Journal | None]:
        """A journal for these probes, if there is a `path` for one.

        With `resume`, the probes that it already holds are not taken again. A simulated bench
        replays them instead, which costs no bench time and ends exactly as an unbroken run does.
        """
        if path is None:
            return nullcontext()
        if resume and path.exists() and len(earlier := read_journal(path)):
            if earlier.phase != self.empty.phase:
                raise RunError("the bench's coherence has changed since the run stopped")
            if self.session.bench.file.simulated:
                self._replayed = earlier.response
            elif len(earlier) < _FEWEST_TO_REJOIN:
                path.replace(path.with_name(f"{path.name}.{time.time_ns()}"))
            else:
                self._gains = rejoin(self.session, earlier)
                self._known = {_key(take(earlier.codes, row)) for row in range(len(earlier))}
                self._start_s -= 0.0 if earlier.time_s is None else earlier.time_s[-1]
        self._store = Journal(path, self.empty, resume)
        return self._store

    def missing(self, indices: np.ndarray) -> np.ndarray:
        """Those of `indices` that an interrupted run did not measure."""
        if not self._known:
            return indices
        return indices[[_key(take(self._codes, index)) not in self._known for index in indices]]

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
                self._record(shot.codes, reading)
                self._heard += 1

    @property
    def measurements(self) -> Measurements:
        """Everything so far, in memory."""
        return self.collected(mapped=False)

    def collected(self, mapped: bool) -> Measurements:
        """Everything so far. If `mapped`, a journal's probes stay in its file until used."""
        noise_power = self._noise_power / max(self._heard, 1)
        recorded = replace(
            self.empty,
            noise_power=tuple(noise_power.tolist()) if noise_power.any() else None,
            **self._store.arrays(mapped),
        )
        return recorded.rows(slice(self._heard)) if len(self._replayed) else recorded

    def _record(self, codes: Codes, reading: Reading) -> None:
        response, noise_power = reading.response, reading.noise_power
        if self._gains is not None:
            response = response / self._gains
            noise_power = noise_power / np.mean(np.abs(self._gains) ** 2, axis=(0, 2))
        self._noise_power += noise_power
        if self._heard >= len(self._replayed):
            self._store.append(codes, response, reading.time_s - self._start_s, reading.drift)
        elif not np.allclose(
            response, self._replayed[self._heard], rtol=0, atol=0.01 * abs(response).max()
        ):
            raise RunError("the simulated bench no longer gives the probes that the run recorded")

    def _note_faint(self) -> None:
        self.faint += 1
        if self.faint > _MAX_FAINT * max(self._heard + self.faint, 50):
            raise RunError("over a fifth of the probes are too faint to read; raise the gains")


def _key(codes: Codes) -> bytes:
    return b"".join(array.tobytes() for array in codes.values())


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
