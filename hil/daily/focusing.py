"""Finding the pattern that gives the most power, and leaving it on the surface."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from hil import config
from hil.bench import Bench
from hil.calibration.journal import Journal
from hil.common.errors import DeviceError, InputError, RunError
from hil.common.layout import Codes, count
from hil.common.limits import MAX_CODES, MAX_VALUES
from hil.common.progress import progress
from hil.common.stored import JOURNAL_FILE
from hil.common.units import decibels
from hil.daily.benches import BenchSource, bench_of, fixed_patterns, opened, simulation_notes
from hil.daily.measuring import NOTHING_HEARD
from hil.daily.patterns import pattern_text
from hil.daily.recording import (
    bench_record,
    keep_measurements,
    no_measurements,
    note_bench,
    reported,
)
from hil.daily.search import ListSearch, Search, mean_power, search_for
from hil.daily.setting import leave_on_board
from hil.runs.folder import Run, check_free
from hil.sounding.levels import Levels, OutOfReadings

MIN_READINGS = 4
_READINGS_A_CONTROL = 4  # by default
_DEFAULT_RANGE = (100, 20_000)
_REPEATS_FROM = 200  # with this many readings, each final check takes two
_START_READINGS = 8  # whose mean is the level that the gain is counted from
_LEAST_GAIN_DB = 1.0


def focus(
    bench: BenchSource,
    readings: int | None = None,
    *,
    seed: int = 0,
    overrides: config.Overrides | None = None,
    out: str | Path | None = None,
) -> Run:
    """Search for the pattern that gives the receiver the most power, and leave it on the surface.

    It needs no geometry and no calibration. Power is the mean over all tones and ports.

    Args:
        bench: A preset's name, a TOML file, or a `Bench`. One that is open stays open.
        readings: The most readings to take, final checks included. The default is four for each
            control. The search stops sooner once more would gain little.
        seed: Fixes the patterns.
        overrides: Changes to the bench by dotted key.
        out: The run folder, new or empty. The default is a dated one in `runs/`.

    Returns:
        The `Run`. `run["pattern"]` is text that `set_pattern` takes, `run["power_db"]` its level
        in `run["unit"]` when read afresh, `run["gain_db"]` its gain over the first readings, and
        `run["readings"]` the number taken. `fit` reads the folder.

    Raises:
        InputError: A setting is wrong, or the bench cannot read a level. No device has been opened.
        RunError: A device failed, or nothing is heard. The folder keeps the readings.

    Example:
        >>> hil.focus("lab.toml", readings=500)["power_db"]
    """
    check_free(out)
    rig = bench_of(bench, overrides, f"focus {seed}")
    levels, fixed = Levels(rig), fixed_patterns(rig)
    if fixed and len(rig.surfaces) > 1:
        raise InputError(
            f"{next(iter(fixed))} shows only its own patterns; give it a bench file of its own, "
            "or try them with `metahil scan`"
        )
    allowed = _allowed(rig, readings, fixed)
    repeats = 1 + (allowed >= _REPEATS_FROM)
    searched = allowed - 2 * repeats
    settings = {"seed": seed, "max_readings": allowed, **bench_record(rig)}
    with Run.recording(out, "focus", rig.name, settings) as run:
        with opened(rig), levels:
            note_bench(run, rig, levels)
            search = (
                ListSearch(fixed)
                if fixed
                else search_for(rig.layout, searched, levels.has_phase, seed)
            )
            with Journal(run.path / JOURNAL_FILE, no_measurements(rig, levels)) as journal:
                reader = _Reader(rig, levels, journal, allowed)
                run.details["focus"] = {"levels_db": reader.levels_db}
                _search(search, reader, searched, rig)
                run.details["focus"]["checks_from"] = len(reader.levels_db)
                best, power = _checked_best(search, reader, repeats)
            leave_on_board(rig, best)
            run.metrics["bench"] = {"time_s": rig.elapsed_s, "surface_writes": rig.writes}
        keep_measurements(run)
        if not power:
            raise RunError(NOTHING_HEARD)
        _note_result(run, rig, reader, best, power)
        run.metrics["notes"] += simulation_notes(bench, rig)
    return reported(run)


def _allowed(bench: Bench, readings: int | None, fixed: Codes) -> int:
    layout = bench.layout
    cells = sum(spec.layers * spec.cells for spec in layout.surfaces.values())
    most = min(MAX_CODES // cells, MAX_VALUES // int(np.prod(layout.shape)))
    if readings is None:
        usual = np.clip(_READINGS_A_CONTROL * layout.control_count, *_DEFAULT_RANGE)
        return min(count(fixed) + MIN_READINGS if fixed else int(usual), most)
    if not MIN_READINGS <= readings <= most:
        raise InputError(f"--readings runs from {MIN_READINGS} to {most:,} here, not {readings:,}")
    return readings


class _Reader:
    """Takes and records readings, and never more than are `allowed`, retaken ones included."""

    def __init__(self, bench: Bench, levels: Levels, journal: Journal, allowed: int) -> None:
        self._bench, self._levels, self._journal, self._allowed = bench, levels, journal, allowed
        self._start_s = bench.clock.now_s()
        self.levels_db: list[float] = []
        self.strongest: tuple[Codes, float] | None = None  # and its power

    @property
    def taken(self) -> int:
        return self._levels.readings

    def read(self, codes: Codes, limit: int | None = None) -> np.ndarray | None:
        """The response `[tones, rx, tx]`, or None once `limit` readings have been taken."""
        self._levels.max_readings = limit or self._allowed
        for _ in range(self._bench.link.retries + 1):
            try:
                response = self._levels.read(codes, check=False)
            except OutOfReadings:
                return None
            if self._levels.confirm():
                break
        else:
            raise DeviceError("a board or a switch keeps losing its state; check power and cables")
        self._journal.append(codes, response, self._bench.clock.now_s() - self._start_s, 1)
        self.levels_db.append(decibels(power := mean_power(response)))
        if self.strongest is None or power > self.strongest[1]:
            self.strongest = self._bench.layout.checked(codes), power
        return response if self._levels.has_phase else np.abs(response).astype(complex)

    def power(self, codes: Codes, repeats: int) -> float | None:
        """The mean power of fresh readings, if any are left."""
        responses = [self.read(codes) for _ in range(repeats)]
        powers = [mean_power(response) for response in responses if response is not None]
        return float(np.mean(powers)) if powers else None


def _search(search: Search, reader: _Reader, limit: int, bench: Bench) -> None:
    try:
        with progress("Searching for the best pattern", limit) as tick:
            while reader.taken < limit and (codes := search.next_pattern()) is not None:
                if (response := reader.read(codes, limit)) is not None:
                    search.record(codes, response)
                tick()
    except KeyboardInterrupt as stop:
        bench.mute()
        if reader.strongest:
            with suppress(DeviceError):
                leave_on_board(bench, reader.strongest[0])
                stop.add_note("The strongest pattern so far is on the surface")
        raise


def _checked_best(search: Search, reader: _Reader, repeats: int) -> tuple[Codes, float]:
    """The search's choice as read afresh, unless a pattern that it tried proves stronger."""
    tried, best = reader.strongest, search.best()
    if (power := reader.power(best, repeats)) is None:
        raise DeviceError("faults used up the readings; check the boards' power and cables")
    if tried and tried[1] > power and any((tried[0][n] != best[n]).any() for n in best):
        # The strongest of many noisy readings flatters its pattern, so it is read again.
        again = reader.power(tried[0], repeats)
        if again is not None and again > power:
            return tried[0], again
    return best, power


def _note_result(run: Run, bench: Bench, reader: _Reader, best: Codes, power: float) -> None:
    searched = run.details["focus"]["checks_from"]
    # A board's own patterns are not random, and the first of them may well be the best.
    first = max(searched, 1) if fixed_patterns(bench) else min(_START_READINGS, 1 + searched // 8)
    start_db = decibels(np.mean(10 ** (np.array(reader.levels_db[:first]) / 10)))
    power_db, unit = decibels(power), run["unit"]
    gain_db = power_db - start_db
    run.metrics |= {
        "pattern": pattern_text(bench.layout, best),
        "power_db": power_db,
        "gain_db": gain_db,
        "readings": reader.taken,
        "notes": [],
    }
    run.metrics["tables"] = {
        "Focus": [
            ("level", f"{power_db:.1f} {unit}"),
            ("gain over the first patterns", f"{gain_db:.1f} dB"),
            ("readings", f"{reader.taken:,} of at most {run.record['max_readings']:,}"),
        ]
    }
    run.details["pattern"] = {name: codes.tolist() for name, codes in best.items()}
    if gain_db < _LEAST_GAIN_DB:
        run.metrics["notes"].append(
            "The search hardly raised the level. Check that the transmitter is on and that both "
            f"antennas point at the surface, then run `metahil doctor {bench.name}`."
        )
