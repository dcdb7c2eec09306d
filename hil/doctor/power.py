"""The checks of a power meter: whether its readings are fresh, above its floor and repeatable."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hil.bench import Bench
from hil.common.layout import take
from hil.common.seeds import stream
from hil.doctor.findings import Finding, ratio_db
from hil.doctor.meter import Meter, random_patterns
from hil.drivers.instruments.polled import PolledMeter
from hil.link.session import name_on

Step = Callable[[], object]  # sets the level that reaches the meter

_PATIENCES_S = (0.03, 0.2, 0.8, 3.2)
_QUEUED = 4  # readings that may come from before a step, at most
_PATTERNS, _LEVEL_PATTERNS, _REPEATS = 6, 16, 16
_STEP_DB, _SAME_DB = 3.0, 1.5
_TRIALS = 3
_LEFT = 0.03  # of a step in amplitude (-30 dB), which a fresh reading may still hold
_SHORTEST_S = 0.005
_HEARD_DB, _HEARD_WELL_DB = 10.0, 20.0
_SCATTER_DB, _SOME_SCATTER_DB = 3.0, 0.5


class LevelSteps:
    """Steps the level down, by muting the source or else by a weaker pattern, and watches."""

    def __init__(self, bench: Bench) -> None:
        assert bench.meter
        self._bench, self._meter, self._name = bench, bench.meter, name_on(bench, bench.meter)
        self._codes = random_patterns(bench, _PATTERNS, stream(0, "doctor", "steps"))
        self._levels_db: list[float] = []
        self._patience_s = self._high_db = self._low_db = self._scatter_db = 0.0
        self._up: Step = bench.mute
        self._down: Step = bench.mute
        self.floor_db: float | None = None  # with our source muted

    def findings(self) -> Iterator[Finding]:
        """The source's muting and the readings' freshness, as far as a step can be made."""
        bench = self._bench
        found = any(self._find_step(patience_s) for patience_s in _PATIENCES_S)
        if not found and (np.diff(self._levels_db) >= 0).all():
            stuck = Finding("freshness", self._name, "its level never falls")
            yield stuck.judged(
                "the meter is in max-hold, or has stopped measuring and repeats its last level: "
                "put it in clear/write, and give it a query that measures, such as 'READ?'",
                failed=True,
            )
            return
        if bench.source:
            self.floor_db = self._low_db
            yield self._muting(found)
        if found:
            yield self._freshness()

    def _find_step(self, patience_s: float) -> bool:
        """Whether two states give clearly different levels, and the same ones twice."""
        bench, self._patience_s = self._bench, patience_s
        writes = [partial(bench.write, take(self._codes, index)) for index in range(_PATTERNS)]
        if bench.source:
            bench.source.transmit()
        # With a source, any pattern will do that is not in a null.
        levels_db = [self._held_db(write) for write in writes[: 3 if bench.source else None]]
        self._up, self._down = writes[int(np.argmax(levels_db))], writes[int(np.argmin(levels_db))]
        if bench.source:
            self._up()
            self._up, self._down = bench.source.transmit, bench.source.mute
        first_db, self._high_db = self._held_db(self._down), self._held_db(self._up)
        self._low_db = self._held_db(self._down)
        lows_db = self._levels_db[-1:] + [self._read_db() for _ in range(2 * _QUEUED)]
        self._scatter_db = float(np.std(lows_db))
        step_db = self._high_db - max(first_db, self._low_db)
        same = abs(self._high_db - max(levels_db)) < max(_SAME_DB, step_db / 8)
        steady = max(abs(first_db - self._low_db), 3 * self._scatter_db) < max(step_db / 2, 0)
        return step_db > _STEP_DB and same and steady

    def _held_db(self, step: Step) -> float:
        """The level once whatever the meter held from before `step` must have gone."""
        return self._after_db(step, self._patience_s, _QUEUED)

    def _after_db(self, step: Step, wait_s: float, skipped: int) -> float:
        step()
        self._bench.clock.sleep(wait_s)
        return [self._read_db() for _ in range(skipped + 1)][-1]

    def _read_db(self) -> float:
        self._levels_db.append(self._meter.read())
        return self._levels_db[-1]

    def _stale(self, wait_s: float, skipped: int = 0) -> bool:
        """Whether readings after a step down hold part of the level before it."""
        high, low = (10 ** (level_db / 20) for level_db in (self._high_db, self._low_db))
        limit = low * 10 ** (5 * self._scatter_db / 20) + _LEFT * (high - low)
        stale = 0
        for trial in range(_TRIALS):
            self._held_db(self._up)
            stale += 10 ** (self._after_db(self._down, wait_s, skipped) / 20) > limit
            if 2 * max(stale, trial + 1 - stale) > _TRIALS:
                break
        return 2 * stale > _TRIALS

    def _muting(self, found: bool) -> Finding:
        drop_db = self._high_db - self._low_db
        result = f"the level falls by {drop_db:.1f} dB when it is muted"
        name = name_on(self._bench, self._bench.source)
        return Finding("muting", name, result, {"drop_db": drop_db}).judged(
            "the meter does not follow the generator. Either too little of its tone arrives (check "
            "the cables, the antennas' aim, power_dbm and the meter's frequency), another "
            "transmitter is in the band, the meter averages over its earlier readings, or the "
            "generator's output does not go off",
            failed=not found or drop_db < _HEARD_DB,
        )

    def _freshness(self) -> Finding:
        finding = partial(Finding, "freshness", self._name)
        if not self._stale(0.0):
            return finding("the first reading after a change holds the new level")
        polling = self._meter.polling if isinstance(self._meter, PolledMeter) else None
        spoiled = "so each reading would hold the level of an earlier pattern"
        # Waiting as long as those readings took tells a lag in time from one in readings.
        began_s = self._bench.clock.now_s()
        self._held_db(self._down)
        long_s = 2 * (self._bench.clock.now_s() - began_s)
        if self._stale(long_s):
            lag = next((n for n in range(1, _QUEUED) if not self._stale(long_s, n)), _QUEUED)
            cure = "turn off its averaging, and make it measure anew for each reading"
            if polling:
                discard = polling.discard + lag * (polling.discard + 1) * polling.averages
                cure += f", or set meters.{self._name}.discard = {discard}"
            late = finding(f"its level is {lag} behind, counted in readings", {"lag_readings": lag})
            return late.judged(
                f"it answers from earlier measurements, {spoiled}: {cure}", failed=True
            )
        lag_s = _SHORTEST_S
        while lag_s < long_s and self._stale(lag_s):
            lag_s *= 2
        cures = []
        if polling:
            cures.append(f"meters.{self._name}.wait_s = {(polling.wait_s or 0) + 2 * lag_s:.3g}")
        if not (cures and self._bench.source):  # slow cells look the same, and this cures both
            surfaces = self._bench.surfaces.items()
            cures += [f"surfaces.{n}.settle_s = {s.settle_s + 2 * lag_s:.3g}" for n, s in surfaces]
        slow = "it measures on its own, or averages" + ", or the cells are slow" * (
            not self._bench.source
        )
        late = finding(f"its level lags by up to {lag_s * 1e3:g} ms", {"lag_s": lag_s})
        return late.judged(f"{slow}, {spoiled}: set {' or '.join(cures)}", failed=True)


def levels(meter: Meter, floor_db: float | None) -> Iterator[Finding]:
    """The level under random patterns, against the floor if our source could be muted to see it."""
    bench = meter.bench
    assert bench.meter
    name, powers = name_on(bench, bench.meter), []
    for _ in range(_LEVEL_PATTERNS):
        bench.write(meter.pattern())
        powers.append(np.mean(np.abs(meter.read()) ** 2))
    level_db = ratio_db(float(np.mean(powers)), 1.0)
    result = f"{level_db:.1f} {bench.meter.spec.unit} under random patterns"
    if floor_db is None:
        yield Finding(
            "level", name, f"{result}, from a transmitter that is not ours", {"level_db": level_db}
        )
    else:
        snr_db = level_db - floor_db
        values = {"level_db": level_db, "snr_db": snr_db}
        yield Finding("level", name, f"{result}, {snr_db:.1f} dB over the noise", values).judged(
            "too little signal arrives: check the cables and the antennas' aim, and raise "
            "power_dbm or narrow the meter's bandwidth to gain "
            f"{max(1, math.ceil(_HEARD_WELL_DB - snr_db))} dB",
            failed=snr_db < _HEARD_DB,
            warning=snr_db < _HEARD_WELL_DB,
        )
    bench.write(meter.reference)
    repeats = [ratio_db(float(np.mean(np.abs(meter.read()) ** 2)), 1.0) for _ in range(_REPEATS)]
    scatter_db = float(np.std(repeats, ddof=1))
    result = f"{scatter_db:.2f} dB rms between readings of one pattern"
    yield Finding("repeatability", name, result, {"scatter_db": scatter_db}).judged(
        "the level is unsteady: let the meter average for longer (sweep_s or averages), keep "
        "people away, and check that the transmitter sends all the time",
        failed=scatter_db > _SCATTER_DB,
        warning=scatter_db > _SOME_SCATTER_DB,
    )


def with_noise_advice(effect: Finding) -> Finding:
    """A finding on a surface's effect, for a meter whose readings scatter."""
    if effect.status == "ok":
        return effect
    first = "the meter's scatter may hide the surface's effect, so let it average for longer"
    return replace(effect, advice=f"{first}. Otherwise, {effect.advice}")
