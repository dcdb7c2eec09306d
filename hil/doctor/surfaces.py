"""Whether each layer of each surface moves the channel, and how long that takes."""

from collections.abc import Iterator

import numpy as np

from hil.doctor.devices import with_overrun_advice
from hil.doctor.findings import Finding, ratio_db
from hil.doctor.meter import Meter, power, waiting
from hil.drivers.surfaces.stores import HasFixedPatterns
from hil.link.reading import FrameError
from hil.sounding.probes import NO_EFFECT

PATIENT_S = 0.02
_SLOW_S = 1.0  # for cells such as liquid crystals
_TRIALS, _SLOW_TRIALS = 12, 4
_MOVES_DB, _MOVES_WELL_DB = 10.0, 20.0  # chance passes the first once in 5,000 times at most
_STIRRING_DB = -25.0  # of the response: a change that may be slow cells on their way
_SETTLED = 1e-3  # of a step's power
_SHORTEST_S, _LONGEST_S = 0.0005, 2.0


def effects(meter: Meter, name: str, wait_s: float) -> Iterator[Finding]:
    """For each layer: the change after a new pattern, over that after the same wait without one."""
    layers = meter.bench.layout.surfaces[name].layers
    whole = layers == 1 or isinstance(meter.bench.surfaces[name], HasFixedPatterns)
    for layer in [slice(None)] if whole else range(layers):  # a fixed pattern cannot be mixed
        moved, still, level = _changes(meter, name, layer, wait_s, _TRIALS)
        stirring = ratio_db(moved, level) > _STIRRING_DB
        if ratio_db(moved, still) < _MOVES_WELL_DB and stirring and wait_s < _SLOW_S:
            slowly = _changes(meter, name, layer, _SLOW_S, _SLOW_TRIALS)
            if ratio_db(*slowly[:2]) > ratio_db(moved, still) + _MOVES_DB:
                moved, still, level = slowly
        effect_db = ratio_db(moved, still)
        finding = Finding(
            "effect",
            meter.about(name if whole else f"{name} layer {layer}"),
            f"a new pattern changes the channel {effect_db:.1f} dB more than waiting does",
            {"effect_db": effect_db, "change_db": ratio_db(moved, level)},
        )
        faint = (
            "the surface's path is weak beside the noise or the direct path, which limits the "
            "twin: aim both antennas at the surface, move them closer, or put absorber between them"
        )
        # A board that never replies loses its frames unseen.
        dead = with_overrun_advice(meter.bench, name, NO_EFFECT)
        yield finding.judged(dead, failed=effect_db < _MOVES_DB).judged(
            faint, warning=effect_db < _MOVES_WELL_DB
        )


def settling(meter: Meter, name: str) -> Finding:
    """The shortest wait, in doubling steps, after which a reading is within -30 dB of its end."""
    settle_s = meter.bench.surfaces[name].settle_s
    wait_s, next_s = 0.0, max(settle_s / 2, _SHORTEST_S)
    while not (settled := _settled(meter, name, wait_s)) and wait_s < max(_LONGEST_S, settle_s):
        wait_s, next_s = next_s, 2 * next_s
    result = f"{'within' if settled else 'over'} {wait_s * 1e3:g} ms"
    result = result if wait_s else "before a measurement can begin"
    finding = Finding(
        "settling",
        meter.about(name),
        f"{result}; settle_s is {settle_s * 1e3:g} ms",
        {"settling_s": wait_s if settled else None, "settle_s": settle_s},
    )
    restless = (
        "the channel keeps changing after a write: raise settle_s if the cells are that slow, or "
        "else check their bias supply, and that nothing moves in the room"
    )
    early = (
        "the cells are still moving when they are measured, so each reading holds part of the last "
        f"pattern: set surfaces.{name}.settle_s = {1.5 * wait_s:.3g}"
    )
    return finding.judged(restless, failed=not settled).judged(early, failed=wait_s > settle_s)


def _changes(
    meter: Meter, name: str, layer: int | slice, wait_s: float, trials: int
) -> tuple[float, float, float]:
    """The power of the change with a write, of that without, and of the response."""
    bench, state, readings = meter.bench, dict(meter.reference), []
    with waiting(bench, 0.0):
        bench.write(state)
        readings.append(meter.read(wait_s))
        for _ in range(trials):
            state[name] = state[name].copy()
            state[name][layer] = meter.pattern()[name][layer]
            started_s = bench.clock.now_s()
            bench.write(state)
            writing_s = bench.clock.now_s() - started_s  # drift must get as long in both
            readings += [meter.read(wait_s), meter.read(wait_s + writing_s)]
    changes = np.diff(readings, axis=0)
    # A state at the edge of a null reads 0 or not by chance, which is no drift.
    heard = np.any(readings, axis=(1, 2, 3))
    alike = heard[1::2] == heard[2::2]
    return (
        power(changes[::2]),
        power(changes[1::2] * alike[:, None, None, None]),
        power(np.array(readings)),
    )


def _settled(meter: Meter, name: str, wait_s: float) -> bool:
    bench, later_s = meter.bench, max(wait_s, PATIENT_S)
    step = left = noise = 0.0
    with waiting(bench, 0.0):
        bench.write(meter.reference)
        before, broken = meter.read(later_s), meter.counts["broken"]
        for trial in range(_TRIALS if wait_s < _SLOW_S / 10 else _SLOW_TRIALS):
            bench.write(meter.reference | {name: meter.pattern()[name]})
            try:
                readings = [meter.read(pause_s) for pause_s in (wait_s, later_s, 0, 0)]
            except FrameError as error:
                if error.fault != "broken":
                    raise
                return False
            step, before = step + power(readings[1] - before), readings[-1]
            if np.any(readings, axis=(1, 2, 3)).all():
                first, last, second, third = (_turned(r, readings[1]) for r in readings)
                left += power(last - first)
                # A second difference, so that cells on their way do not count as noise.
                noise += power(last - 2 * second + third) / 3
            if trial and left > 30 * (_SETTLED * step + noise):
                return False
    # The link takes a broken frame again, later than was asked.
    return meter.counts["broken"] == broken and left <= _SETTLED * step + 3 * noise


def _turned(response: np.ndarray, like: np.ndarray) -> np.ndarray:
    """`response` without the common phase by which the radios have drifted from `like`."""
    return response * np.exp(1j * np.angle(np.vdot(response, like)))
