"""The commands that run an experiment, each into a new folder with a report."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from hil import config
from hil.calibration import measurements as measurement_files
from hil.calibration.twin import Twin, latest
from hil.common.errors import InputError
from hil.common.progress import log
from hil.common.stored import write_whole
from hil.loop.calibrating import calibrate_into, keep_twin
from hil.loop.estimate import estimated_bench_time_s
from hil.loop.experiment import Experiment, split_overrides
from hil.loop.idle import refuse
from hil.loop.inferring import infer_into
from hil.loop.models import FILE_NAME as MODEL_FILE
from hil.loop.plan import Plan
from hil.loop.recording import Folder, origin, reported
from hil.loop.training import note_models, train_into, untrained
from hil.runs.folder import Run, check_free

_OF_TRAINING = {"training", "control_training", "model"}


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
    refuse(plan.in_vain)
    known = plan.twin
    with _recording(out, "run", plan, twin, resume) as result:
        if result.done:
            return reported(result)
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
    return reported(result) if report else result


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
    refuse(plan.in_vain)
    known = plan.twin
    if plan.bench and known is None:
        raise InputError("training for a bench needs --twin, the folder that `calibrate` wrote")
    with _recording(out, "train", plan, twin, resume) as result:
        if result.done:
            return reported(result)
        if known and twin:
            _inherit_twin(result, known, Path(twin))
            result.metrics["provenance"] = known.provenance
        elif fading := plan.experiment.file.fading:
            result.metrics["provenance"] = fading.provenance
        train_into(result, plan, known)
    return reported(result)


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
    refuse(plan.in_vain)
    if channels_file and plan.channels:
        plan.channels.require_unseen(channels_file)
    twin = plan.twin
    models = untrained(plan, twin)
    models.load(source)
    with _recording(out, "infer", plan, trained, resume) as result:
        if result.done:
            return reported(result)
        if twin:
            _inherit_twin(result, twin, source)
            _announce(result, plan, calibrates=False, trains=False)
        result.metrics |= {k: v for k, v in earlier.metrics.items() if k in _OF_TRAINING}
        result.details["loss"] = earlier.details.get("loss", {})
        if not (result.path / MODEL_FILE).exists():
            models.save(result.path)
        note_models(result, plan, models, twin)
        infer_into(result, plan, models, twin)
    return reported(result)


def _recording(
    out: Folder | None, command: str, plan: Plan, start: Folder | None, resume: bool
) -> AbstractContextManager[Run]:
    name, settings = plan.experiment.document.name, plan.settings() | origin(start)
    return Run.recording(out, command, name, settings, resume, _with_later_keys)


def _with_later_keys(record: dict[str, Any]) -> dict[str, Any]:
    """A run's record, with the defaults of the experiment's keys that its release did not have."""
    if not (stored := record.get("experiment")):
        return record
    document = config.Document(stored["settings"], stored["name"], Path(stored["folder"]))
    return record | {"experiment": stored | {"settings": Experiment.load(document).resolved()}}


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
