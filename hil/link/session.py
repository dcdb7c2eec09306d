"""Taking a series of shots on a bench, each one referred to a common gain and phase."""

import cmath
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from drivers.errors import DeviceError, InputError, RunError
from drivers.layout import Codes, count, take
from drivers.threads import one_blas_thread
from hil.bench import Bench
from hil.link.analyzer import AnalyzerLink
from hil.link.radio import RadioLink
from hil.link.reading import FrameError, Path, Reading
from hil.link.switched import SwitchedLink

Instrument = Literal["radio", "analyzer"]

SHOTS_PER_REFERENCE = 8
_REFERENCES_PER_CHECK = 5  # so that the boards are read back at least every 50 patterns
_CHECK_EVERY_S = 0.5
_RECENT_S = 0.25
_MAX_TURN_RAD = np.pi / 2  # between references; more cannot be interpolated safely


@dataclass(frozen=True)
class Shot:
    """One surface state, and the symbols `[uses, tones, tx]` to send under it, if any."""

    codes: Codes
    symbols: np.ndarray | None = None


@dataclass(frozen=True)
class _Mark:
    time_s: float
    gain: complex


class Session:
    """A lock on an open bench, with the strongest of `candidates` (a batch) as reference state.

    The reference is measured again between shots, and its drift is divided out of them. That is
    one complex gain for all tones and ports, so the channel's own effect stays in the data.
    """

    def __init__(self, bench: Bench, candidates: Codes, instrument: Instrument = "radio") -> None:
        self.bench = bench
        self.link = open_link(bench, instrument)
        self.path: Path = self.link
        if bench.switches:
            self.path = SwitchedLink(self.link, bench.switches.values(), bench.layout)
        self.retaken = 0  # shots that were measured again after a fault
        self._recent: _Mark | None = None
        with one_blas_thread():
            self.reference_index, self._baseline = self._choose_reference(candidates)
        self.reference = take(candidates, self.reference_index)

    def run(self, shots: Iterable[Shot], *, skip_faint: bool = False) -> Iterator[Reading | None]:
        """The reading of each shot, in order, once the boards have confirmed its state.

        With `skip_faint`, a state that nulls the channel gives None instead of an error. The
        transmitter is muted when the series ends.
        """
        pending = iter(shots)
        size, mark = SHOTS_PER_REFERENCE, None
        try:
            while chunk := list(itertools.islice(pending, size)):
                started_s = self.bench.clock.now_s()
                with one_blas_thread():
                    readings, mark = self._confirmed(chunk, mark, skip_faint)
                # Slow benches are checked more often, so that a crash costs little.
                group_s = (self.bench.clock.now_s() - started_s) * SHOTS_PER_REFERENCE / size
                groups = int(np.clip(_CHECK_EVERY_S / group_s, 1, _REFERENCES_PER_CHECK))
                size = groups * SHOTS_PER_REFERENCE
                yield from readings
        finally:
            self.path.mute()

    def glance(self, shot: Shot, *, skip_faint: bool = False) -> Reading | None:
        """One shot of a training loop, referred to the last reference while that is recent.

        Enclosing every step between two references would double the surface writes.
        """
        with one_blas_thread():
            mark = self._recent
            if mark is None or self.bench.clock.now_s() - mark.time_s > _RECENT_S:
                (reading,) = self.run([shot], skip_faint=skip_faint)
                return reading
            try:
                reading = self._take(shot, None, skip_faint)
            finally:
                self.path.mute()
        if not self.bench.check():
            self._recent = None
            return self.glance(shot, skip_faint=skip_faint)
        return reading and reading.divided(mark.gain)

    def _choose_reference(self, candidates: Codes) -> tuple[int, np.ndarray]:
        responses: dict[int, np.ndarray] = {}
        for index in range(count(candidates)):
            self.bench.write(take(candidates, index))
            try:
                if not responses:
                    self.path.acquire()
                responses[index] = self.path.exchange().response
            except FrameError:
                if not responses and index == count(candidates) - 1:
                    raise
        self.path.mute()
        best = max(responses, key=lambda index: float(np.linalg.norm(responses[index])))
        return best, responses[best]

    def _confirmed(
        self, chunk: list[Shot], mark: _Mark | None, skip_faint: bool
    ) -> tuple[list[Reading | None], _Mark]:
        """Take `chunk` until the boards held its states and the phase held between references."""
        for _ in range(self.bench.file.link.retries + 1):
            readings: list[Reading | None] = []
            steady, mark = True, mark or self._mark()
            for start in range(0, len(chunk), SHOTS_PER_REFERENCE):
                group = chunk[start : start + SHOTS_PER_REFERENCE]
                following = [shot.codes for shot in group[1:]] + [self.reference]
                raw = [self._take(*pair, skip_faint) for pair in zip(group, following, strict=True)]
                rest = chunk[start + SHOTS_PER_REFERENCE :]
                before, mark = mark, self._mark(rest[0].codes if rest else None)
                steady &= abs(cmath.phase(mark.gain / before.gain)) < _MAX_TURN_RAD
                readings += [reading and _without_drift(reading, before, mark) for reading in raw]
            if (held := self.bench.check()) and steady:
                self._recent = mark
                return readings, mark
            self.retaken += len(chunk)
            mark = None
        if not held:
            raise DeviceError(f"{', '.join(self.bench.surfaces)}: a board keeps losing its pattern")
        raise RunError(
            "the carrier's phase jumps between reference probes; check the radios' clock"
        )

    def _take(self, shot: Shot, following: Codes | None, skip_faint: bool) -> Reading | None:
        self.bench.write(shot.codes)
        if following is not None:
            self.bench.stage(following)
        try:
            return self.path.exchange(shot.symbols)
        except FrameError as error:
            if skip_faint and error.fault in ("lost", "weak"):
                return None
            raise

    def _mark(self, following: Codes | None = None) -> _Mark:
        reading = self._take(Shot(self.reference), following, skip_faint=False)
        assert reading is not None
        baseline, response = self._baseline, reading.response
        if self.path.coherence == "none":
            baseline, response = np.abs(baseline), np.abs(response)
        return _Mark(reading.time_s, np.vdot(baseline, response) / np.vdot(baseline, baseline))


def open_link(bench: Bench, instrument: Instrument) -> RadioLink | AnalyzerLink:
    """The bench's radios or its analyzer, as a link that has yet to lock on."""
    if instrument == "analyzer" and bench.analyzer:
        frequencies_hz = bench.layout.frequency_hz + bench.grid.offsets_hz
        return AnalyzerLink(bench.analyzer, frequencies_hz, bench.clock)
    if instrument == "radio" and bench.transmitter and bench.receiver:
        return RadioLink(
            bench.transmitter,
            bench.receiver,
            bench.grid,
            bench.file.link,
            bench.clock,
            bench.file.antennas.reference_channel,
        )
    raise InputError(f"{bench.name} has no {instrument}")


def _without_drift(reading: Reading, before: _Mark, after: _Mark) -> Reading:
    share = (reading.time_s - before.time_s) / (after.time_s - before.time_s)
    drift = complex(before.gain * complex(after.gain / before.gain) ** share)
    return replace(reading.divided(drift), drift=drift)
