"""Recording a set of channels: a bench's cascade, again and again while the room changes."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hil.bench import Bench
from hil.calibration.fading.sets import MAX_VALUES, write_channels
from hil.common.errors import InputError, RunError
from hil.common.layout import Codes, Layout, count, take
from hil.common.progress import progress
from hil.common.units import decibels
from hil.link.session import Session, Shot
from hil.sounding.cascade import CascadeProbes, last_cells
from hil.sounding.instrument import sounding_instrument
from hil.sounding.probes import NO_EFFECT
from hil.sounding.watch import NEVER_SETTLES, RoomChange, Watch, announce

_CANDIDATES = 2
_SAVE_GROWTH = 1.1  # the file is written whole, so only each time that the set has grown by this
_USELESS_DB = -1.0
_REPEATS = 4
_ATTEMPTS = 4
_STEADY_DB = 6.0  # two attempts that change this much alike have met drift, not an event
_WORST_DRIFT_DB = -10.0  # within one channel; it counts in the set's error


def probes_for(layout: Layout, channels: int, probes: int | None) -> CascadeProbes:
    """The design of each channel's probes, or the reason why this set cannot be recorded."""
    if len(layout.routes) < len(layout.surfaces) or any(
        spec.layers > 1 for spec in layout.surfaces.values()
    ):
        raise InputError("a cascade describes single layers, not a stack or surfaces in series")
    cells = last_cells(layout)
    most = MAX_VALUES // (cells * layout.rx * layout.tx)
    if not 2 <= channels <= most:
        raise InputError(f"a set of this bench has 2 to {most:,} channels, not {channels:,}")
    design = CascadeProbes.of(layout, probes)
    if not design.complete:
        raise InputError(f"{design.probes} probes cannot tell {cells} cells apart; use the default")
    return design


def record(
    bench: Bench,
    design: CascadeProbes,
    channels: int,
    every_s: float,
    folder: Path,
    on_change: Callable[[RoomChange], None] = lambda change: None,
) -> float:
    """Write the cascades on the tone nearest the carrier, and give their error in dB.

    A channel during which the room changes is probed again, and `on_change` is told. The channels
    so far are kept if the bench fails.
    """
    layout, codes = bench.layout, design.codes
    tone, saved = int(np.abs(layout.tones_hz).argmin()), 0
    terms: list[np.ndarray] = []
    error_power = varying_power = 0.0

    def save() -> int:
        whole = np.array(terms, np.complex64).reshape(len(terms), -1, layout.rx, layout.tx)
        write_channels(folder, direct=whole[:, 0], cascade=whole[:, 1:])
        return len(terms)

    def report(found_at_s: float, change_db: float) -> None:
        change = RoomChange(
            found_at_s=found_at_s - start_s,
            change_db=change_db,
            lasting=True,
            probes_retaken=count(codes),
            file=None,
        )
        announce(change)
        on_change(change)

    try:
        with progress(f"Recording {channels} channels", channels) as tick:
            start_s = due_s = bench.clock.now_s()
            while len(terms) < channels:
                bench.clock.sleep(max(0.0, due_s - bench.clock.now_s()))
                due_s = bench.clock.now_s() + every_s
                probed = _probe_one_room(bench, codes, report)[:, tone].reshape(count(codes), -1)
                found = design.solver @ probed[: design.probes]
                error = (design.drive @ found - probed)[design.probes :]
                error_power += np.square(np.abs(error)).mean(0).sum()
                varying_power += probed.var(0).sum()
                if not error_power < varying_power * 10 ** (_USELESS_DB / 10):
                    raise RunError(NO_EFFECT)
                terms.append(found)
                if len(terms) >= math.ceil(saved * _SAVE_GROWTH):
                    saved = save()
                tick()
    finally:
        if len(terms) > saved:
            save()
    return decibels(error_power / varying_power)


def _probe_one_room(
    bench: Bench, codes: Codes, report: Callable[[float, float], None]
) -> np.ndarray:
    """The responses `[n, tones, rx, tx]`. Each change is reported, with its time and its dB."""
    changes: list[tuple[float, float]] = []
    for _ in range(_ATTEMPTS):
        responses, change_db = _probe(bench, codes)
        if changes and change_db is not None:
            steady = abs(change_db - changes[-1][1]) < _STEADY_DB
            if steady and change_db < _WORST_DRIFT_DB:
                changes, change_db = changes[:-1], None
        if change_db is None:
            for change in changes:
                report(*change)
            return responses
        changes.append((bench.clock.now_s(), change_db))
    raise RunError(NEVER_SETTLES)


def _probe(bench: Bench, codes: Codes) -> tuple[np.ndarray, float | None]:
    """The responses, and by how many dB the room changed meanwhile, if it did."""
    # The room may have changed wholly, so each channel has a reference of its own.
    session = Session(bench, take(codes, slice(_CANDIDATES)), sounding_instrument(bench))
    if session.path.coherence == "none":
        raise RunError("a cascade needs phase, which these radios do not hold")
    watch, total = Watch(session), count(codes)
    patterns = [take(codes, index % total) for index in range(total + _REPEATS)]
    responses, repeats = np.zeros((total, *bench.layout.shape), complex), []
    for index, reading in enumerate(session.run(map(Shot, patterns), skip_faint=True)):
        if reading and index < total:
            responses[index] = reading.response
            watch.note(patterns[index], reading)
        elif reading:
            repeats.append((patterns[index], reading))
    return responses, watch.check(_REPEATS, repeats)
