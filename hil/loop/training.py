"""The training stage: the system that goes on the air, and those it is compared with."""

from dataclasses import asdict

import numpy as np

from calibration.twin import Twin
from drivers.seeds import stream
from hil.channels.bench import BenchChannel
from hil.channels.models import TwinChannel, Wire
from hil.channels.nominal import nominal_twin
from hil.channels.seam import Channel
from hil.loop.calibrating import note_bench_use
from hil.loop.plan import Plan
from hil.loop.scoring import note_score, score
from hil.runs.folder import Run
from hil.runs.models import MAIN, Models
from hil.training.trainers import Effort, train_on_bench, train_on_model

_TITLES = {
    MAIN: "Training",
    "digital": "Training the digital network",
    "uncalibrated": "Training on the nominal model",
    "fixed_surface": "Training behind a fixed surface",
}
_DRAWN_STATES = 4


def untrained(plan: Plan, twin: Twin | None) -> Models:
    """One fresh system for each figure that needs its own."""
    fading = plan.experiment.file.fading
    continuous = twin is None and fading is not None and fading.continuous
    systems = {}
    for name in (MAIN, *plan.experiment.comparisons):
        if name != "scrambled":
            known = twin and (twin.references.layout if name == "uncalibrated" else twin.layout)
            systems[name] = plan.new_system(known or plan.layout, name, continuous)
    return Models(systems)


def train_models(run: Run, plan: Plan, twin: Twin | None) -> Models:
    """Train every system on `twin`, or on the fading model if there is none."""
    models, seed = untrained(plan, twin), plan.experiment.seed
    run.metrics["training"], run.details["loss"] = [], {}
    for name, system in models.systems.items():
        used = nominal_twin(twin) if twin and name == "uncalibrated" else twin
        channel: Channel = TwinChannel(used, seed) if used else plan.fading("training")
        if name == "digital":
            channel = Wire(system.layout)
        elif name == "fixed_surface":
            system.surfaces.scramble(stream(seed, "fixed surface"))
            system.surfaces.requires_grad_(False)
        settings = plan.experiment.file.training
        effort = train_on_model(system, channel, plan.task.train, settings, seed, _TITLES[name])
        facts = system.commit(used, seed) if used and name != "digital" else {}
        if name == MAIN:
            run.metrics["model"] = facts
            _note_effort(run, effort)
        else:
            run.details["loss"][name] = effort.loss
    return models


def adapt_on_bench(run: Run, plan: Plan, models: Models, air: BenchChannel) -> None:
    """Continue the main system's training with the hardware in the loop."""
    experiment = plan.experiment
    system, settings = models.systems[MAIN], experiment.file.training
    _note_effort(run, train_on_bench(system, air, plan.task.train, settings, experiment.seed))
    models.references = air.references


def train_into(run: Run, plan: Plan, twin: Twin | None) -> Models:
    """Train and store the systems, with the figures that need no bench."""
    models = train_models(run, plan, twin)
    if twin and plan.experiment.file.training.trainer != "twin":
        with plan.open_bench("train") as bench:
            run.record["devices"]["train"] = bench.identities
            adapt_on_bench(run, plan, models, BenchChannel(bench, twin))
        note_bench_use(run, "train", bench)
    models.save(run.path)
    note_models(run, plan, models, twin)
    run.save()
    return models


def note_models(run: Run, plan: Plan, models: Models, twin: Twin | None) -> None:
    """Record what the systems are, the digital figure, and the twin's forecast."""
    system = models.systems[MAIN]
    run.metrics |= {
        "experiment": plan.experiment.document.name,
        "test_samples": len(plan.task.test),
        "operations": {"in_the_air": system.in_the_air, "in_software": system.in_software},
    }
    if digital := models.systems.get("digital"):
        note_score(run, system, "digital", score(digital, Wire(digital.layout), plan))
    if twin:
        forecast = score(system, TwinChannel(twin, plan.experiment.seed), plan)
        note_score(run, system, "on_the_twin", forecast)
    run.details["phases_deg"] = {
        name: np.rad2deg(state.response[:_DRAWN_STATES].detach().angle().cpu().numpy())
        .round()
        .tolist()
        for name, state in system.surfaces().items()
    }


def _note_effort(run: Run, effort: Effort) -> None:
    facts = asdict(effort)
    run.details["loss"][effort.trainer] = facts.pop("loss")
    run.metrics["training"].append(facts)
