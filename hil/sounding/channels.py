"""Recording a set of channels: a bench's cascade, again and again while the room changes."""

import math
from pathlib import Path

import numpy as np

from calibration.fading.sets import MAX_VALUES, write_channels
from calibration.fitting.scoring import decibels
from drivers.errors import InputError, RunError
from drivers.layout import Layout, count, take
from drivers.progress import progress
from hil.bench import Bench
from hil.channels.cascade import CascadeProbes, last_cells
from hil.link.session import Session, Shot
from hil.sounding.probes import NO_EFFECT, sounding_instrument

_CANDIDATES = 2
_SAVE_GROWTH = 1.1  # the file is written whole, so only each time that the set has grown by this
_USELESS_DB = -1.0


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
    bench: Bench, design: CascadeProbes, channels: int, every_s: float, folder: Path
) -> float:
    """Write the cascades on the tone nearest the carrier, and give their error in dB.

    The channels so far are kept if the bench fails.
    """
    layout, codes = bench.layout, design.codes
    tone, saved = int(np.abs(layout.tones_hz).argmin()), 0
    terms: list[np.ndarray] = []
    error_power = varying_power = 0.0

    def save() -> int:
        whole = np.array(terms, np.complex64).reshape(len(terms), -1, layout.rx, layout.tx)
        write_channels(folder, direct=whole[:, 0], cascade=whole[:, 1:])
        return len(terms)

    try:
        with progress(f"Recording {channels} channels", channels) as tick:
            due_s = bench.clock.now_s()
            while len(terms) < channels:
                bench.clock.sleep(max(0.0, due_s - bench.clock.now_s()))
                due_s = bench.clock.now_s() + every_s
                # The room may have changed wholly, so each channel has a reference of its own.
                session = Session(
                    bench, take(codes, slice(_CANDIDATES)), sounding_instrument(bench)
                )
                if session.path.coherence == "none":
                    raise RunError("a cascade needs phase, which these radios do not hold")
                shots = (Shot(take(codes, index)) for index in range(count(codes)))
                probed = np.array(
                    [
                        r.response[tone].ravel() if r else np.zeros(layout.rx * layout.tx)
                        for r in session.run(shots, skip_faint=True)
                    ]
                )
                found = design.solver @ probed[: design.probes]
                error = (design.drive @ found - probed)[design.probes :]
                error_power += np.square(np.abs(error)).mean(0).sum()
                varying_power += probed.var(0).sum()
                if not error_power < varying_power * 10 ** (_USELESS_DB / 10):
                    raise RunError(f"{NO_EFFECT}, or the room changes faster than it is probed")
                terms.append(found)
                if len(terms) >= math.ceil(saved * _SAVE_GROWTH):
                    saved = save()
                tick()
    finally:
        if len(terms) > saved:
            save()
    return decibels(error_power / varying_power)
