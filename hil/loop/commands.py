"""The commands that run an experiment, each into a new folder with a report."""

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from hil import config
from hil.calibration.measurements import Measurements
from hil.calibration.twin import Twin
from hil.common.errors import InputError
from hil.common.progress import log
from hil.common.stored import MEASUREMENTS_FILE, MODEL_FILE, latest, write_whole
from hil.loop.calibrating import calibrate_into, keep_twin
from hil.loop.estimate import estimated_bench_time_s
from hil.loop.experiment import Source, split_overrides
from hil.loop.idle import refuse
from hil.loop.inferring import infer_into
from hil.loop.plan import Plan
from hil.loop.recording import Folder, origin, reported
from hil.loop.repeating import experiment_of, is_run_folder, recorded, with_later_keys
from hil.loop.training import note_models, train_into, untrained
from hil.runs.folder import Run, check_free

_OF_TRAINING = {"training", "control_training", "converged", "epochs", "model"}


def run(
    experiment: Source,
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
    """Calibrate a bench, train a system on its twin, and test that system over the air.

    Args:
        experiment: A preset's name, a TOML file, a `System` class, or a run folder to repeat.
        bench: A preset's name or a TOML file. The default is the experiment's own bench or
            fading model.
        twin: The folder of an earlier calibration, to use in place of calibrating.
        overrides: Changes to the experiment or the bench by dotted key: `{"training.epochs": 5}`.
        out: The run folder, new or empty. The default is a dated one in `runs/`.
        data_dir: The data folder, in place of `METAHIL_DATA`.
        device: Where torch computes, such as "cuda".
        resume: Carry on the stopped run in `out`.
        report: Whether to draw `report.html`.

    Returns:
        The `Run`. `run["accuracy"]["over_the_air"]` is a fraction, with its 95% interval under
        `run["intervals"]`. Systems that do not classify name their key in `run["metric"]`.

    Raises:
        InputError: A setting or a file is wrong. No device has been opened.
        RunError: A device failed, the twin is not usable, or training diverged. The folder keeps
            what was measured.

    Example:
        >>> hil.run("minn-digits", "sim-stack", overrides={"training.epochs": 5})["accuracy"]
    """
    check_free(out, resume)
    if is_run_folder(experiment):
        folder = Path(str(experiment))
        then = recorded(folder, bench, resume and folder.resolve() == Path(out or "").resolve())
        experiment, bench, twin = then.experiment, then.bench, twin or then.twin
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
    experiment: Source,
    twin: Folder | None = None,
    bench: config.Source | None = None,
    *,
    overrides: config.Overrides | None = None,
    out: Folder | None = None,
    data_dir: Folder | None = None,
    device: str = "cpu",
    resume: bool = False,
) -> Run:
    """Train a system on a stored twin, or on the experiment's fading model.

    Args:
        experiment: A preset's name, a TOML file or a `System` class.
        twin: The folder of an earlier calibration or fit.
        bench: A preset's name or a TOML file, for the trainers that take steps on the bench.
        overrides: Changes to the experiment or the bench by dotted key: `{"training.epochs": 5}`.
        out: The run folder, new or empty. The default is a dated one in `runs/`.
        data_dir: The data folder, in place of `METAHIL_DATA`.
        device: Where torch computes, such as "cuda".
        resume: Carry on the stopped run in `out`.

    Returns:
        The `Run`, with the twin's forecast as `on_the_twin`. `infer` takes its `path`.

    Raises:
        InputError: A setting or a file is wrong. No device has been opened.
        RunError: The twin is not usable, training diverged, or a device failed.
    """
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
    """Put a trained model's codes on the surfaces, and send the test set through the air.

    Args:
        trained: The folder of an earlier `train` or `run`.
        bench: A preset's name or a TOML file. A model that was trained on fading takes none.
        overrides: Changes to the experiment or the bench by dotted key: `{"training.epochs": 5}`.
        out: The run folder, new or empty. The default is a dated one in `runs/`.
        data_dir: The data folder, in place of `METAHIL_DATA`.
        device: Where torch computes, such as "cuda".
        resume: Carry on the stopped run in `out`.

    Returns:
        The `Run`, with the same keys as that of `run`.

    Raises:
        InputError: The folder holds no model, or a change is one that training has fixed.
        RunError: A device failed, or the bench drifts faster than it can be calibrated.
    """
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
    # The stored model has all that it took from the run that it started from.
    document = experiment_of(earlier.record).changed({"experiment.start_from": None})
    channels_file = earlier.record.get("channels_file")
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
    updated = partial(with_later_keys, bench=plan.bench)
    return Run.recording(out, command, name, settings, resume, updated)


def _announce(result: Run, plan: Plan, calibrates: bool, trains: bool = True) -> None:
    estimate_s = estimated_bench_time_s(plan, calibrates, trains)
    result.metrics.setdefault("bench", {})["estimated_time_s"] = estimate_s
    log.info("Estimated bench time: %.0f s", estimate_s)


def _inherit_twin(result: Run, twin: Twin, source: Path) -> None:
    """Copy a twin and its probes, so that the new folder stands alone."""
    probes = latest(source) / MEASUREMENTS_FILE
    measurements = None
    if probes.is_file():
        write_whole(result.path / probes.name, probes.read_bytes())
        measurements = Measurements.load(probes)
    keep_twin(result, twin, measurements)
