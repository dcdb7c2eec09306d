"""A grid's trials: checked, and each named by everything that decides its result."""

import hashlib
import json
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import pooch

from hil import config
from hil.bench import Bench
from hil.bench.file import DEVICE_TABLES
from hil.common.errors import InputError
from hil.common.progress import progress
from hil.common.settings import naming
from hil.common.stored import TWIN_FILE
from hil.loop.idle import refuse
from hil.loop.plan import Plan
from hil.runs.folder import Run
from hil.studies import own_code
from hil.studies.file import START_KEY, Grid, Point, Sources, Start, described
from hil.studies.inputs import Files, Inputs
from hil.studies.jobs import DATA, TWIN, Job, releases

JOB_TWIN = f"{TWIN}/{TWIN_FILE}"


@dataclass(frozen=True)
class Trial:
    """One point under one seed. Trials that come to the same settings share a job's key."""

    point: dict[str, Any]
    job: Job
    calibration: Job | None  # gives the job its twin, and may serve other trials too
    physical: bool
    start: Job | None = None  # gives it the model to fine-tune, likewise


def given_run(grid: Grid, start: Start) -> Run | None:
    """The finished run that stands in for a start, if the study names one."""
    if start.run is None:
        return None
    run = Run.open(grid.document.folder / Path(start.run).expanduser())
    if not run.done:
        raise InputError(f"{run.path}: the run has not finished")
    return run


def checked_trials(
    grid: Grid, inputs: Inputs, data_dir: str | Path | None, device: str
) -> list[Trial]:
    """Every trial, or an error that names the first point with a wrong setting."""
    maker, trials = _Maker(grid, inputs, data_dir, device), []
    for name, start in grid.starts.items():
        with naming(f"{grid.document.name}, starts.{name}"):
            maker.add_start(name, start)
    with progress("Checking the settings", len(grid.points)) as tick:
        for point in grid.points:
            try:
                trials += maker.trials(point)
            except InputError as error:
                where = ", at ".join(filter(None, (grid.document.name, described(point.values))))
                raise InputError(f"{where}: {error}") from error
            tick()
    idle = (grid.asked | grid.axes.keys()) - maker.acting
    with naming(grid.document.name):
        refuse({key: reason for key, reason in maker.in_vain.items() if key in idle})
    return trials


class _Maker:
    def __init__(
        self, grid: Grid, inputs: Inputs, data_dir: str | Path | None, device: str
    ) -> None:
        self._grid, self._inputs, self._data_dir, self._device = grid, inputs, data_dir, device
        self._releases = releases()
        self._read, self._tree = cache(config.read), cache(inputs.tree)
        self._starts: dict[str | None, Job | Run] = {}
        # A study's setting has only to act on some of its trials.
        self.in_vain: dict[str, str] = {}
        self.acting: set[str] = set()

    def add_start(self, name: str, start: Start) -> None:
        if run := given_run(self._grid, start):
            self._starts[name] = run
            return
        (made,) = self._trials({}, start, start.settings, [start.seed], None)
        if made.physical:
            raise InputError("it uses a physical bench; run it first, and name its folder as `run`")
        self._starts[name] = made.job

    def trials(self, point: Point) -> list[Trial]:
        start, overrides = self._starts.get(point.sources.start), point.overrides
        if start:  # a job's folder is filled in once that run has been made
            folder = str(start.path.absolute()) if isinstance(start, Run) else None
            overrides = overrides | {START_KEY: folder}
        job = start if isinstance(start, Job) else None
        return self._trials(point.values, point.sources, overrides, self._grid.table.seeds, job)

    def _trials(
        self,
        values: dict[str, Any],
        sources: Sources,
        overrides: dict[str, Any],
        seeds: list[int],
        start: Job | None,
    ) -> list[Trial]:
        folder = self._grid.document.folder
        twin = folder / Path(sources.twin).expanduser() if sources.twin else None
        plan = Plan.make(
            self._read(sources.experiment, "experiment", folder),
            self._read(sources.bench, "bench", folder) if sources.bench else None,
            overrides,
            self._data_dir,
            "cpu",  # the device may exist only on the workers
            twin,
            start_pending=start is not None,
        )
        self.in_vain |= plan.in_vain
        self.acting |= overrides.keys() - plan.in_vain.keys()
        files = self._data(plan.experiment.file.data.name)
        if twin:
            files[JOB_TWIN] = self._inputs.add(twin / TWIN_FILE)
        experiment, settings = self._packed(
            plan.experiment.document, plan.experiment.resolved(), files
        )
        for key in ("notes", "bench", "seed"):
            del settings["experiment"][key]
        if start:
            settings["experiment"]["start_from"] = start.key
        bench, rig, physical = None, None, False
        bench_files: Files = {}
        if plan.bench:
            built = Bench(plan.bench)
            bench, rig = self._packed(plan.bench, built.resolved(), bench_files)
            del rig["bench"]["notes"]
            physical = not built.file.simulated
        trials = []
        for seed in seeds:
            job = self._job(seed, experiment, bench, files | bench_files, [settings, rig])
            shared = None
            # A real room changes, so only a simulated calibration is the same when repeated.
            if bench and not twin and not physical:
                table = settings["calibration"]
                shared = self._job(seed, None, bench, bench_files, [table, rig])
                shared = replace(shared, calibration=table)
            trials.append(Trial(values, job, shared, physical, start))
        return trials

    def _data(self, name: str) -> Files:
        root = self._data_dir or os.environ.get("METAHIL_DATA") or pooch.os_cache("metahil")
        return dict(self._tree(Path(root) / name, f"{DATA}/{name}"))

    def _packed(
        self, document: config.Document, resolved: dict[str, Any], files: Files
    ) -> tuple[config.Document, dict[str, Any]]:
        tables, settings = self._inputs.packed([document.tables, resolved], document.folder, files)
        return replace(document, tables=tables), settings

    def _job(
        self,
        seed: int,
        experiment: config.Document | None,
        bench: config.Document | None,
        files: Files,
        settings: list[Any],
    ) -> Job:
        threads, kind = self._grid.table.threads, self._device.partition(":")[0]
        # Devices count in the order of their file, which sorting the keys would lose.
        order = [
            list(table)
            for tables in filter(None, settings)
            for name, table in (tables | (tables.get("fading") or {})).items()
            if name in DEVICE_TABLES.values()
        ]
        code = own_code.named_in(settings)
        files = files | own_code.files_of(code, self._inputs)
        facts = [settings, order, files, seed, threads, kind, self._releases["metahil"]]
        key = hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()
        job = Job(key[:20], seed, experiment, bench, files, threads, self._device, self._releases)
        return replace(job, code=code)
