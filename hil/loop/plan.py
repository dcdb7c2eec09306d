"""Everything that a run needs, checked before any device opens."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from hil import config
from hil.bench import Bench
from hil.calibration.fading.sets import ChannelSet
from hil.calibration.models.nominal import has_geometry
from hil.calibration.twin import Twin, load_twin
from hil.channels.models import FadingChannel, Wire
from hil.common.errors import InputError, RunError
from hil.common.layout import Layout
from hil.data.sets import Task, load_task
from hil.loop.experiment import Experiment, Source, split_overrides
from hil.loop.idle import asked_in_vain, idle_settings, refuse_idle_model_keys
from hil.loop.start import start_from
from hil.sounding.instrument import require_instrument
from hil.training.capabilities import (
    BuildsVariants,
    ChecksChannel,
    Inherits,
    MakesTask,
    Pretrained,
    RealisedOnTwin,
)
from hil.training.system import MAIN, System
from hil.training.trainers import check_trainer, seeded
from hil.training.weights import remember_data


def checked_device(name: str) -> str:
    """`name`, if torch can compute there."""
    try:
        torch.zeros(1, dtype=torch.complex64, device=name).cpu()
    except (RuntimeError, AssertionError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"cannot compute on device {name!r}: {reason}") from error
    return name


@dataclass(frozen=True)
class Plan:
    """An experiment with its data and its air: a bench, a fading model, or just a twin."""

    experiment: Experiment
    task: Task
    layout: Layout
    bench: config.Document | None
    device: str
    twin: Twin | None  # the stored twin that the run starts from
    in_vain: dict[str, str]  # the overrides that cannot act, each with its reason

    @classmethod
    def make(
        cls,
        source: Source,
        bench: config.Source | None,
        overrides: config.Overrides | None,
        data_dir: str | Path | None,
        device: str,
        twin_folder: str | Path | None = None,
        *,
        training_only: bool = False,
        trained: bool = False,
        start_pending: bool = False,
    ) -> "Plan":
        """Check every setting and file, and load the data.

        With `start_pending`, a study has yet to make the run that this one starts from.
        """
        twin = None if twin_folder is None else load_twin(twin_folder, checked_device(device))
        if twin:
            twin.require_one_position()
        own, for_bench = split_overrides(overrides)
        experiment = Experiment.load(source, own)
        file, document = experiment.file, None
        needs_bench = not training_only or twin is None or file.training.trainer != "twin"
        if bench is not None:
            document = config.read(bench, "bench").changed(for_bench)
        elif needs_bench and file.experiment.bench and not (file.fading and twin is None):
            folder = experiment.document.folder
            document = config.read(file.experiment.bench, "bench", folder).changed(for_bench)
        elif for_bench:
            raise InputError(f"{next(iter(for_bench))} changes a bench, but this run uses none")
        if document:
            layout = _bench_layout(Bench(document), experiment)
            if twin:
                twin = twin.on(layout)
            else:
                file.calibration.patterns(layout, experiment.seed)
        elif twin and not needs_bench:
            layout = twin.layout
        elif file.fading and twin is None:
            layout = _fading_layout(experiment)
        else:
            raise InputError(f"{experiment.document.name} names no bench; give one with --bench")
        if twin and experiment.system.sends_symbols and twin.phase != "known":
            raise InputError("the twin was fitted without phase, which this system needs")
        if "uncalibrated" in experiment.comparisons and not has_geometry(
            twin.layout if twin else layout
        ):
            raise InputError("the uncalibrated control needs antennas.tx_m and antennas.rx_m")
        if issubclass(experiment.system, MakesTask):
            task = experiment.system.make_task(file.data, data_dir)
        else:
            task = load_task(file.data, data_dir)
        idle = idle_settings(
            experiment,
            task,
            on_fading=not (document or twin),
            has_twin=twin is not None,
            has_bench=bench is not None,
        )
        in_vain = asked_in_vain(overrides, idle)
        plan = cls(experiment, task, layout, document, checked_device(device), twin, in_vain)
        system = plan.new_system(layout)
        if isinstance(system, ChecksChannel):
            system.check_channel(None if document or twin else file.fading, experiment.path(""))
        check_trainer(system, file.training)
        moved = sorted({"scrambled", "fixed_surface"} & set(file.experiment.controls))
        if moved and not system.surfaces.in_use:
            raise InputError(f"the {moved[0]} control has no meaning without a surface")
        plan.require_trainable_on(twin)
        if not trained:
            plan.warm_start(system)
            if not (start_pending and isinstance(system, Inherits)):  # its keys may act on that run
                refuse_idle_model_keys(system, on_a_bench=bool(document or twin))
        return plan

    @cached_property
    def channels(self) -> ChannelSet | None:
        """The file that the run's fading model draws from."""
        fading = None if self.bench or self.twin else self.experiment.file.fading
        return fading.channels(self.experiment.path("")) if fading else None

    def require_trainable_on(self, twin: Twin | None) -> None:
        """Refuse an unusable twin, unless it only has to anchor the bench."""
        training = self.experiment.file.training
        if twin is None or (
            training.model_free and not issubclass(self.experiment.system, RealisedOnTwin)
        ):
            return
        try:
            twin.require_usable()
        except RunError as error:
            if training.model_copy(update={"epochs": 0}).model_free and training.epochs:
                error.add_note(f"With training.epochs = 0, {training.trainer} needs no twin")
            raise

    def open_bench(self, stage: str) -> Bench:
        """The bench, to enter for one stage. A simulated one has new phases at each stage."""
        assert self.bench is not None
        return Bench(
            self.bench, opening=f"{stage} {self.experiment.seed}", keep_pattern=stage == "infer"
        )

    def fading(self, draws: str) -> FadingChannel:
        """The fading model, with a stream of fades and noise of its own."""
        settings = self.experiment.file.fading
        assert settings is not None
        seed, folder = self.experiment.seed, self.experiment.path("")
        return FadingChannel(settings, self.layout, seed, draws, self.device, folder)

    def new_system(self, layout: Layout, name: str = MAIN, continuous: bool = False) -> System:
        """An untrained variant. Every one starts from the same digital weights."""
        kind, settings, system = self.experiment.system, self.experiment.model, None
        with seeded(self.experiment.seed, "weights"):
            if name != MAIN and issubclass(kind, BuildsVariants):
                system = kind.variant(name, settings, layout, self.task, continuous)
            if system is None:
                layout = Wire(layout).layout if name == "digital" else layout
                system = kind(settings, layout, self.task, continuous)
        remember_data(system, self.task)
        return system.to(self.device)

    def warm_start(self, system: System, name: str = MAIN) -> None:
        """Give `system` its pretrained weights, then those of `experiment.start_from`."""
        if isinstance(system, Pretrained):
            system.load_pretrained(self.experiment.path)
        if folder := self.experiment.start:
            start_from(system, folder, name)

    def settings(self) -> dict[str, Any]:
        """What a run's record keeps."""
        record = {
            "seed": self.experiment.seed,
            "device": self.device,
            "experiment": {
                "name": self.experiment.document.name,
                "folder": str(self.experiment.document.folder),
                "settings": self.experiment.resolved(),
            },
        }
        if self.channels:
            record["channels_file"] = self.channels.record()
        return record | ({"bench": Bench(self.bench).record()} if self.bench else {})


def _bench_layout(bench: Bench, experiment: Experiment) -> Layout:
    require_instrument(bench)
    if experiment.system.sends_symbols and bench.meter:
        raise InputError(
            f"{bench.name} has a meter, which reads no phase, and this system sends symbols, which "
            "needs a radio. To find the strongest pattern with a meter, use `metahil focus`"
        )
    if experiment.system.sends_symbols and not bench.receiver:
        raise InputError(f"{bench.name} has no radio, and this system sends symbols")
    return bench.layout


def _fading_layout(experiment: Experiment) -> Layout:
    file = experiment.file
    assert file.fading is not None
    for unfit, what in (
        (issubclass(experiment.system, RealisedOnTwin), f"the {file.experiment.system} system"),
        (file.training.trainer != "twin", f"the {file.training.trainer} trainer"),
        ("uncalibrated" in experiment.comparisons, "the uncalibrated control"),
    ):
        if unfit:
            raise InputError(f"{what} needs a bench, not a fading model; give one with --bench")
    return file.fading.layout(experiment.path(""))
