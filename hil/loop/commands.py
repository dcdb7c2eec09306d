"""Whole runs, each into a new folder with a report. The command line only calls these."""

import hashlib
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from calibration import measurements as measurement_files
from calibration import twin as twin_files
from calibration.fading.sets import FILE_NAME as CHANNELS_FILE
from calibration.fitting.coverage import require_enough
from calibration.fitting.fit import fit as fit_twin
from calibration.formats import FileOptions, read_measurements
from calibration.twin import Twin, latest, load_twin
from drivers.errors import InputError
from drivers.progress import log
from drivers.settings import parse
from drivers.stored import write_whole
from hil import config
from hil.bench import Bench
from hil.channels.bench import BenchChannel
from hil.experiment import Experiment, split_overrides
from hil.loop.calibrating import calibrate_into, keep_twin, note_bench_use
from hil.loop.estimate import estimated_bench_time_s
from hil.loop.inferring import infer_into
from hil.loop.plan import Plan, bench_settings, checked_device
from hil.loop.training import note_models, train_into, untrained
from hil.report.page import write_report
from hil.runs.folder import Run, check_free
from hil.runs.models import FILE_NAME as MODEL_FILE
from hil.sounding import channels
from hil.sounding.campaign import CalibrationSettings

Folder = str | Path

_DAY_S = 86_400


def run(
    experiment: config.Source,
    bench: config.Source | None = None,
    *,
    twin: Folder | None = None,
    overrides: config.Overrides | None = None,
    out: Folder | None = None,
    data_dir: Folder | None = None,
    device: str = "cpu",
    resume: bool = False,
    report: bool = True,
) -> Run:
    """Calibrate (unless given a `twin`), train, push the codes, and test over the air."""
    check_free(out, resume)
    plan = Plan.make(experiment, bench, overrides, data_dir, device, twin)
    known = plan.twin
    with _recording(out, "run", plan, twin, resume) as result:
        if result.done:
            return _reported(result)
        if plan.bench:
            _announce(result, plan, calibrates=known is None)
        if known and twin:
            _inherit_twin(result, known, Path(twin))
        elif plan.bench:
            known = calibrate_into(
                result,
                plan.open_bench("calibrate"),
                plan.experiment.file.calibration,
                plan.experiment.seed,
                device,
                needs_phase=plan.experiment.system.sends_symbols,
            )
        infer_into(result, plan, train_into(result, plan, known), known)
    return _reported(result) if report else result


def calibrate(
    bench: config.Source,
    probes: int | None = None,
    *,
    start: Folder | None = None,
    seed: int = 0,
    overrides: config.Overrides | None = None,
    out: Folder | None = None,
    device: str = "cpu",
    resume: bool = False,
) -> Run:
    """Sound a bench and fit its twin. `start` is an older twin of it, to update with few probes."""
    check_free(out, resume)
    own, for_bench = split_overrides(overrides)
    settings = _calibration_settings(
        own | ({} if probes is None else {"calibration.probes": probes})
    )
    rig = Bench(bench, for_bench, opening=f"calibrate {seed}")
    settings.patterns(rig.layout, seed)
    older = None if start is None else load_twin(start, checked_device(device)).on(rig.layout)
    record = {
        "seed": seed,
        "device": checked_device(device),
        "bench": bench_settings(rig),
        "calibration": settings.model_dump(mode="json"),
    }
    with Run.recording(out, "calibrate", rig.name, record | _origin(start), resume) as result:
        if result.done:
            return _reported(result)
        calibrate_into(result, rig, settings, seed, device, start=older)
    return _reported(result)


def fit(
    file: Folder,
    *,
    model: str = "auto",
    seed: int = 0,
    out: Folder | None = None,
    device: str = "cpu",
    **options: Any,
) -> Run:
    """Fit a twin to a measurement file. `options` are the fields of `FileOptions`."""
    check_free(out)
    chosen = _calibration_settings({"calibration.model": model}).model
    file_options = parse(FileOptions, options, "fit")
    measurements = read_measurements(Path(file), file_options)
    require_enough(measurements)
    record = {
        "seed": seed,
        "device": checked_device(device),
        "file": {"name": str(file), "settings": file_options.model_dump(mode="json")},
        "calibration": {"model": chosen},
    }
    with Run.recording(out, "fit", str(file), record) as result:
        measurements.save(result.path / measurement_files.FILE_NAME)
        result.metrics["provenance"] = measurements.provenance
        keep_twin(result, fit_twin(measurements, chosen, seed, device), measurements)
    return _reported(result)


def train(
    experiment: config.Source,
    twin: Folder | None = None,
    bench: config.Source | None = None,
    *,
    overrides: config.Overrides | None = None,
    out: Folder | None = None,
    data_dir: Folder | None = None,
    device: str = "cpu",
    resume: bool = False,
) -> Run:
    """Train on a stored twin, or on the experiment's fading model. Bench trainers use `bench`."""
    check_free(out, resume)
    plan = Plan.make(experiment, bench, overrides, data_dir, device, twin, training_only=True)
    known = plan.twin
    if plan.bench and known is None:
        raise InputError("training for a bench needs --twin, the folder that `calibrate` wrote")
    with _recording(out, "train", plan, twin, resume) as result:
        if result.done:
            return _reported(result)
        if known and twin:
            _inherit_twin(result, known, Path(twin))
            result.metrics["provenance"] = known.provenance
        elif fading := plan.experiment.file.fading:
            result.metrics["provenance"] = fading.provenance
        train_into(result, plan, known)
    return _reported(result)


def infer(
    trained: Folder,
    bench: config.Source | None = None,
    *,
    overrides: config.Overrides | None = None,
    out: Folder | None = None,
    data_dir: Folder | None = None,
    device: str = "cpu",
    resume: bool = False,
) -> Run:
    """Test the model of an earlier `train` or `run` over the air."""
    check_free(out, resume)
    earlier = Run.open(trained)
    if "experiment" not in earlier.record:
        raise InputError(
            f"{trained} holds no model; train one with `metahil train --twin {trained}`"
        )
    for key in split_overrides(overrides)[0]:
        if not key.lower().startswith(
            ("inference.", "fading.", "data.test_samples", "experiment.controls")
        ):
            raise InputError(
                f"{key} was fixed by training, and cannot be changed for inference; a new run can "
                "go on from this model with experiment.start_from"
            )
    stored = earlier.record["experiment"]
    document = config.Document(stored["settings"], stored["name"], Path(stored["folder"]))
    document = document.changed({"experiment.start_from": None})  # the stored model has all of it
    if channels_file := earlier.record.get("channels_file"):
        document = document.changed({"fading.channels_file": channels_file["path"]})
    has_twin, source = "twin" in earlier.metrics, latest(trained, MODEL_FILE)
    if has_twin != (bench is not None):
        raise InputError(
            f"{trained} was trained for a bench; name it with --bench"
            if has_twin
            else f"{trained} was trained on a fading model, not for a bench"
        )
    twin_folder = source if has_twin else None
    plan = Plan.make(document, bench, overrides, data_dir, device, twin_folder, trained=True)
    if channels_file and plan.channels:
        plan.channels.require_unseen(channels_file)
    twin = plan.twin
    models = untrained(plan, twin)
    models.load(source)
    with _recording(out, "infer", plan, trained, resume) as result:
        if result.done:
            return _reported(result)
        if twin:
            _inherit_twin(result, twin, source)
            _announce(result, plan, calibrates=False, trains=False)
        result.metrics |= {key: earlier.metrics[key] for key in ("training", "model")}
        result.details["loss"] = earlier.details.get("loss", {})
        if not (result.path / MODEL_FILE).exists():
            models.save(result.path)
        note_models(result, plan, models, twin)
        infer_into(result, plan, models, twin)
    return _reported(result)


def record_channels(
    bench: config.Source,
    count: int = 100,
    *,
    every_s: float = 0.0,
    probes: int | None = None,
    seed: int = 0,
    overrides: config.Overrides | None = None,
    out: Folder | None = None,
) -> Run:
    """Estimate a bench's cascade `count` times, `every_s` apart, for `fading.channels_file`."""
    check_free(out)
    if not 0 <= every_s <= _DAY_S:
        raise InputError(f"the time between channels is 0 to {_DAY_S:,} s, not {every_s:g}")
    rig = Bench(bench, overrides, opening=f"channels {seed}")
    design = channels.probes_for(rig.layout, count, probes)
    asked = {"count": count, "every_s": every_s, "probes": design.probes}
    record = {"seed": seed, "bench": bench_settings(rig), "channels": asked}
    with Run.recording(out, "channels", rig.name, record) as result:
        with rig:
            result.metrics["provenance"] = rig.provenance
            result.note_devices("channels", rig.identities)
            nmse_db = channels.record(rig, design, count, every_s, result.path)
        note_bench_use(result, "channels", rig)
        file = str(result.path / CHANNELS_FILE)
        result.metrics["channels"] = asked | {"nmse_db": nmse_db, "file": file}
    return _reported(result)


def verify(
    twin: Folder, bench: config.Source, *, seed: int = 0, overrides: config.Overrides | None = None
) -> dict[str, Any]:
    """Test a stored twin on its few reference patterns. Nothing is written."""
    rig = Bench(bench, overrides, opening=f"verify {seed}")
    known = load_twin(twin).on(rig.layout)
    with rig:
        verdict = BenchChannel(rig, known).verdict
    return {"stale": verdict.stale(), **asdict(verdict), "provenance": rig.provenance}


def _recording(
    out: Folder | None, command: str, plan: Plan, start: Folder | None, resume: bool
) -> AbstractContextManager[Run]:
    name, settings = plan.experiment.document.name, plan.settings() | _origin(start)
    return Run.recording(out, command, name, settings, resume, _with_later_keys)


def _with_later_keys(record: dict[str, Any]) -> dict[str, Any]:
    """A run's record, with the defaults of the experiment's keys that its release did not have."""
    if not (stored := record.get("experiment")):
        return record
    document = config.Document(stored["settings"], stored["name"], Path(stored["folder"]))
    return record | {"experiment": stored | {"settings": Experiment.load(document).resolved()}}


def _calibration_settings(overrides: config.Overrides) -> CalibrationSettings:
    tables = config.Document({"calibration": {}}, "", Path()).changed(overrides).tables
    for table in set(tables) - {"calibration"}:
        raise InputError(f"[{table}] belongs to an experiment, and calibration has none")
    return parse(CalibrationSettings, tables["calibration"], "settings", "calibration")


def _announce(result: Run, plan: Plan, calibrates: bool, trains: bool = True) -> None:
    estimate_s = estimated_bench_time_s(plan, calibrates, trains)
    result.metrics.setdefault("bench", {})["estimated_time_s"] = estimate_s
    log.info("Estimated bench time: %.0f s", estimate_s)


def _inherit_twin(result: Run, twin: Twin, source: Path) -> None:
    """Copy a twin and its probes, so that the new folder stands alone."""
    probes = latest(source) / measurement_files.FILE_NAME
    measurements = None
    if probes.is_file():
        write_whole(result.path / probes.name, probes.read_bytes())
        measurements = measurement_files.Measurements.load(probes)
    keep_twin(result, twin, measurements)


def _origin(folder: Folder | None) -> dict[str, Any]:
    """The stored twin and model that a run starts from, by their content."""
    if folder is None:
        return {"from": None}
    files = (latest(folder, name) / name for name in (twin_files.FILE_NAME, MODEL_FILE))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files if path.is_file()))
    return {"from": {"folder": str(folder), "sha256": digest.hexdigest()}}


def _reported(result: Run) -> Run:
    write_report(result)
    return result
