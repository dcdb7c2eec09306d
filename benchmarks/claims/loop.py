"""Whole runs on the simulated benches."""

import copy
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import hil
from benchmarks.claims.fits import Claim, Row
from calibration import load_twin
from calibration.states import States, codes_of
from drivers.layout import take
from drivers.seeds import stream
from hil.loop.plan import Plan
from hil.loop.scoring import score
from hil.training import discrete
from hil.training.trainers import train_on_bench, train_on_model

MOVED = {"simulation.room.moved_scatterers": 1}


def _timed(experiment: str, out: Path, **arguments: Any) -> Row:
    started_s = time.perf_counter()
    run = hil.run(experiment, out=out, **arguments)
    return {
        "wall_s": time.perf_counter() - started_s,
        **run[run["metric"]],
        "nmse_db": run["twin"]["nmse_db"],
        "snr_db": run.metrics.get("received_snr_db"),
        "recalibrations": run["drift"]["recalibrations"],
    }


def demo(scratch: Path) -> Iterator[Row]:
    """Five benches, and the first once more."""
    for index, seed in enumerate([0, 1, 2, 3, 4, 0]):
        overrides = {"simulation.seed": seed}
        yield {"seed": seed} | _timed("minn-digits", scratch / str(index), overrides=overrides)


def mnist(scratch: Path) -> Iterator[Row]:
    yield _timed("minn-mnist", scratch / "run")


def _twin(scratch: Path, bench: str) -> Path:
    return hil.calibrate(bench, out=scratch / "twin").path


def low_power_and_drift(scratch: Path) -> Iterator[Row]:
    """A trained surface against a fixed one, then the same twin after a scatterer has moved."""
    twin = _twin(scratch, "sim-stack")
    plain = {"experiment.controls": [], "experiment.digital": False}
    cases: dict[str, dict[str, Any]] = {
        "still": {},
        "moved, left stale": plain | MOVED | {"inference.max_recalibrations": 0},
        "moved, recalibrated": plain | MOVED,
    }
    for name, overrides in cases.items():
        yield {"room": name} | _timed(
            "minn-low-power", scratch / name, twin=twin, overrides=overrides
        )


def trainers(scratch: Path) -> Iterator[Row]:
    """Each bench trainer from a twin of the room as it was before a scatterer moved."""
    old = _twin(scratch, "sim-stack")
    plan = Plan.make("minn-low-power", None, MOVED, None, "cpu")
    right = load_twin(hil.calibrate("sim-stack", overrides=MOVED, out=scratch / "right").path)
    settings, split = plan.experiment.file.training, plan.task.train
    with plan.open_bench("trainers") as bench:
        for name, twin in (("right twin", right), ("wrong twin", load_twin(old))):
            air, system = hil.BenchChannel(bench, twin), plan.new_system(twin.layout)
            train_on_model(system, hil.TwinChannel(twin), split, settings)
            yield {"trainer": name, "accuracy": score(system, air, plan).value}
        budgets = {"fine-tune": [300], "physics-aware": [100, 300], "spsa": [1500]}
        for trainer, steps in ((t, n) for t, lengths in budgets.items() for n in lengths):
            trained = copy.deepcopy(system)
            chosen = settings.model_copy(update={"trainer": trainer, "bench_steps": steps})
            effort = train_on_bench(trained, air, split, chosen)
            yield {
                "trainer": trainer,
                "steps": steps,
                "writes": effort.surface_writes,
                "bench_time_s": effort.bench_time_s,
                "accuracy": score(trained, air, plan).value,
            }


class _Truth:
    """The simulator's own room, noiseless, for a search that no product code could run."""

    def __init__(self, bench: Any) -> None:
        self.layout, self._room = bench.layout, bench.devices["sdr"].world.room
        self._offsets_hz = bench.grid.offsets_hz

    def __call__(self, states: States, symbols: Tensor) -> Tensor:
        raise NotImplementedError("focusing sends no symbols")

    def response(self, states: States) -> Tensor:
        return torch.tensor(self._room.response(take(codes_of(states), 0), self._offsets_hz))[None]


def focus(scratch: Path) -> Iterator[Row]:
    """The twin's pattern, against greedy searches on the truth: from it, and from two others."""
    for seed in range(3):
        overrides = {"simulation.seed": seed}
        run = hil.run("focus", overrides=overrides, out=scratch / str(seed))
        plan = Plan.make("focus", None, overrides, None, "cpu", run.path)
        assert plan.twin is not None
        system, truth = plan.new_system(plan.twin.layout), _Truth(plan.open_bench("truth"))
        train_on_model(
            system, hil.TwinChannel(plan.twin), plan.task.train, plan.experiment.file.training
        )
        objective = discrete.Objective(system, truth, plan.task.train, 1)
        on_twin_db = -objective(system.surfaces.codes())
        sweeps = 4 * discrete.sweep_length(system)
        rng, found_db = stream(seed, "truth"), []
        for _ in range(3):
            found_db.append(-discrete.greedy(objective, sweeps, rng, "Truth")[-1])
            system.surfaces.scramble(rng)
        on_truth_db = max(found_db)
        yield {
            "seed": seed,
            "gain_over_random_db": run["power_db"]["over_the_air"] - run["power_db"]["scrambled"],
            "short_of_truth_db": on_truth_db - on_twin_db,
        }


CLAIMS: dict[str, Claim] = {
    "demo": demo,
    "mnist": mnist,
    "low-power-and-drift": low_power_and_drift,
    "trainers": trainers,
    "focus": focus,
}
