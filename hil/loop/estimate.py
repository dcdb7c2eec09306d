"""How long a run will hold the bench, from the usual speeds of a board and its instrument."""

import math

from hil.bench import Bench
from hil.link.frame import PREAMBLE_SAMPLES
from hil.link.session import SHOTS_PER_REFERENCE
from hil.loop.plan import Plan
from hil.loop.scoring import spans
from hil.training.capabilities import EstimatesTraffic, Traffic

_WRITE_S = 0.006
_CAPTURE_S = 0.001
_UPLOAD_S = 0.005
_HOST_RATE_HZ = 5e6
_METER_READING_S = 0.02  # unless its driver has a `reading_s`


def estimated_bench_time_s(plan: Plan, calibrates: bool, trains: bool) -> float:
    """The time on the air for sounding, bench training, the test set and the controls."""
    assert plan.bench is not None
    bench, file = Bench(plan.bench), plan.experiment.file
    system = plan.new_system(plan.layout)

    def batch_s(samples: int) -> float:
        states, uses, probes = Traffic(1, samples)
        if isinstance(system, EstimatesTraffic):
            states, uses, probes = system.traffic(samples)
        return states * _state_s(bench, uses) + probes * _state_s(bench, 0)

    total = 1.1 * file.calibration.budget(plan.layout) * _state_s(bench, 0) * calibrates
    if trains and file.training.trainer != "twin":
        steps = file.training.bench_steps * (2 if file.training.trainer == "spsa" else 1)
        trained = 1 + len(set(plan.experiment.comparisons) - {"digital", "scrambled"})
        total += trained * steps * batch_s(min(file.training.batch_size, len(plan.task.train)))
    passes = {"digital": 0, "scrambled": file.inference.scrambled_draws}
    repeats = 1 + sum(passes.get(name, 1) for name in plan.experiment.comparisons)
    sizes = [len(range(len(plan.task.test))[span]) for span in spans(plan)]
    return total + repeats * sum(map(batch_s, sizes))


def _state_s(bench: Bench, uses: int) -> float:
    """One state's write and bursts, with its share of the reference probes."""
    link, layout = bench.link, bench.layout
    fans = {
        side: [s.spec.ports for s in bench.switches.values() if s.spec.side == side]
        for side in ("tx", "rx")
    }
    positions = math.prod(max(ports, default=1) for ports in fans.values())
    tx, rx = (getattr(layout, side) - sum(ports) + len(ports) for side, ports in fans.items())

    def frame_s(symbols: int, upload: bool) -> float:
        if bench.meter:
            return positions * getattr(bench.meter, "reading_s", _METER_READING_S)
        pilots = 2 * max(link.pilot_symbols, 2 * tx)
        samples = PREAMBLE_SAMPLES + (pilots + symbols) * bench.grid.symbol_samples
        capture_s = _CAPTURE_S + 2 * samples * max(
            1 / bench.grid.sample_rate_hz, rx / _HOST_RATE_HZ
        )
        return positions * (capture_s + upload * (_UPLOAD_S + samples * tx / _HOST_RATE_HZ))

    write_s = sum(_WRITE_S + surface.settle_s for surface in bench.surfaces.values())
    bursts = max(1, math.ceil(uses / link.burst_symbols))
    reference_s = (write_s + frame_s(0, uses > 0)) / SHOTS_PER_REFERENCE
    return write_s + bursts * (frame_s(math.ceil(uses / bursts), uses > 0) + reference_s)
