"""The commands that measure a bench or read a file, and train nothing."""

from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from hil import config
from hil.bench import Bench
from hil.calibration.fitting.coverage import moving_axes, require_enough
from hil.calibration.fitting.fit import fit as fit_twin
from hil.calibration.formats import FileOptions, read_measurements
from hil.calibration.models import Model
from hil.calibration.positions.sweep import require_sweep
from hil.calibration.twin import Twin, load_twin
from hil.channels.bench import BenchChannel
from hil.common.errors import InputError, RunError
from hil.common.layout import count as count_patterns
from hil.common.settings import parse
from hil.common.stored import CHANNELS_FILE, MEASUREMENTS_FILE
from hil.loop.calibrating import calibrate_into, keep_twin, note_bench_use
from hil.loop.experiment import ExperimentFile, split_overrides
from hil.loop.idle import asked_in_vain, refuse
from hil.loop.plan import checked_device
from hil.loop.recording import Folder, origin, reported
from hil.loop.repeating import with_later_keys
from hil.runs.folder import Run, check_free
from hil.sounding import channels
from hil.sounding.campaign import CalibrationSettings
from hil.sounding.instrument import require_instrument

_DAY_S = 86_400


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
    """Sound a bench and fit its twin.

    Args:
        bench: A preset's name or a TOML file.
        probes: The number of distinct patterns. By default it stops at the noise floor or a budget.
        start: The folder of an older twin of this bench, to update with few probes.
        seed: Fixes the patterns and the fit.
        overrides: Changes to the bench or to `calibration`, by dotted key.
        out: The run folder, new or empty. The default is a dated one in `runs/`.
        device: Where torch computes.
        resume: Carry on the stopped calibration in `out`.

    Returns:
        The `Run`. `run["twin"]["nmse_db"]` is the error on held-out patterns, and
        `hil.calibration.load_twin(run.path)` gives the twin.

    Raises:
        InputError: A setting or a file is wrong. No device has been opened.
        RunError: A device failed, or the twin is not usable. The measurements are kept.
    """
    check_free(out, resume)
    own, for_bench = split_overrides(overrides)
    settings = _calibration_settings(own)
    if probes is not None:
        refuse(asked_in_vain(own, {"calibration.probes": "--probes gives the number of probes"}))
        settings = _calibration_settings(own | {"calibration.probes": probes})
    if settings.probes:
        refuse(asked_in_vain(own, {"calibration.max_probes": "the exact number is given"}))
    rig = _bench(bench, for_bench, f"calibrate {seed}")
    settings.patterns(rig.layout, seed)
    older = None if start is None else load_twin(start, checked_device(device)).on(rig.layout)
    if older is not None:
        _require_updatable(older, settings)
    record = {
        "seed": seed,
        "device": checked_device(device),
        "bench": rig.record(),
        "calibration": settings.model_dump(mode="json"),
    }
    updated = partial(with_later_keys, bench=rig.document)
    recording = Run.recording(out, "calibrate", rig.name, record | origin(start), resume, updated)
    with ExitStack() as afterwards, recording as result:
        if result.done:
            twin = load_twin(result.path)
        else:
            twin = calibrate_into(result, rig, settings, seed, device, start=older)
        afterwards.callback(reported, result)
        _require_usable(twin, result)
    return result


def fit(
    file: Folder,
    *,
    model: str | type[Model] = "auto",
    seed: int = 0,
    out: Folder | None = None,
    device: str = "cpu",
    **options: Any,
) -> Run:
    """Fit a twin to a lab's own measurement file.

    Args:
        file: HDF5, `.npz`, `.mat`, a table, or a folder of logs or sweeps.
        model: A model's name or a `Model` class. "auto" takes the best on validation patterns.
        seed: Fixes the fit.
        out: The run folder, new or empty. The default is a dated one in `runs/`.
        device: Where torch computes.
        options: What the file does not say, such as `surface="16x16"`, `moving="surface"` or
            `where={"angle_deg": 30}`: the fields of `FileOptions`.

    Returns:
        The `Run`, with the twin's errors in dB under `run["twin"]`.

    Raises:
        InputError: The file cannot be read, or is ambiguous.
        RunError: The twin is not usable. The measurements and the report are kept.
    """
    check_free(out)
    chosen = _calibration_settings({"calibration.model": model}).model
    file_options = parse(FileOptions, options, "fit")
    measurements = read_measurements(Path(file), file_options)
    if moving_axes(measurements):
        require_sweep(measurements.heard())
        if chosen not in ("auto", "positions"):
            raise InputError("--model would have no effect: a sweep over angle has its own model")
    else:
        require_enough(measurements)
    record = {
        "seed": seed,
        "device": checked_device(device),
        "file": {"name": str(file), "settings": file_options.model_dump(mode="json")},
        "calibration": {"model": chosen},
    }
    with ExitStack() as afterwards, Run.recording(out, "fit", str(file), record) as result:
        measurements.save(result.path / MEASUREMENTS_FILE)
        result.metrics["provenance"] = measurements.provenance
        twin = fit_twin(measurements, chosen, seed, device)
        keep_twin(result, twin, measurements)
        afterwards.callback(reported, result)
        _require_usable(twin, result)
    return result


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
    """Record a set of channels on a bench, for `fading.channels_file` to draw from.

    Args:
        bench: A preset's name or a TOML file.
        count: The number of channels.
        every_s: The least time from one to the next.
        probes: The patterns for each. The default is one Hadamard set.
        seed: Fixes a simulated bench's noise.
        overrides: Changes to the bench, by dotted key.
        out: The run folder, new or empty. The default is a dated one in `runs/`.

    Returns:
        The `Run`. `run["channels"]["file"]` holds each channel's direct path and cascade.

    Raises:
        InputError: A setting is wrong, or the set would pass its size limit.
        RunError: A device failed, or the bench holds no phase.
    """
    check_free(out)
    if not 0 <= every_s <= _DAY_S:
        raise InputError(f"the time between channels is 0 to {_DAY_S:,} s, not {every_s:g}")
    rig = _bench(bench, overrides, f"channels {seed}")
    if rig.meter:
        raise InputError(f"{rig.name} has a meter, which reads no phase; a cascade needs phase")
    design = channels.probes_for(rig.layout, count, probes)
    asked = {"count": count, "every_s": every_s, "probes": design.probes}
    record = {"seed": seed, "bench": rig.record(), "channels": asked}
    with Run.recording(out, "channels", rig.name, record) as result:
        with rig:
            result.metrics["provenance"] = rig.provenance
            result.note_devices("channels", rig.identities)
            changes = result.metrics.setdefault("sounding", {}).setdefault("room_changes", [])
            nmse_db = channels.record(rig, design, count, every_s, result.path, changes.append)
        note_bench_use(result, "channels", rig)
        file = str(result.path / CHANNELS_FILE)
        result.metrics["channels"] = asked | {"nmse_db": nmse_db, "file": file}
    return reported(result)


def verify(
    twin: Folder, bench: config.Source, *, seed: int = 0, overrides: config.Overrides | None = None
) -> dict[str, Any]:
    """Test a stored twin with a few probes. Nothing is written.

    Its reference patterns anchor the bench and tell whether it is stale. Its held-out patterns
    give the error.

    Args:
        twin: The folder that holds the twin.
        bench: A preset's name or a TOML file.
        seed: Fixes a simulated bench's phases and noise.
        overrides: Changes to the bench, by dotted key.

    Returns:
        `stale`, the error now and then as `nmse_db` and `calibrated_nmse_db`, and the bench's own
        `change_db`.

    Raises:
        InputError: The twin is of another bench.
        RunError: The twin is not usable, or a device failed.
    """
    refuse(asked_in_vain(overrides, {"bench.sound_with": "verify uses the radio if there is one"}))
    rig = _bench(bench, overrides, f"verify {seed}")
    known = load_twin(twin).on(rig.layout)
    known.require_usable()
    with rig:
        air = BenchChannel(rig, known)
        found = {"stale": air.verdict.stale(), **asdict(air.verdict)}
        if known.held_out and (patterns := count_patterns(known.held_out)) > 1:
            found |= {
                "nmse_db": air.measure_error_db(known.held_out),
                "calibrated_nmse_db": known.scores.nmse_db_without_outliers or known.scores.nmse_db,
                "held_out_probes": patterns,
            }
    return found | {"provenance": rig.provenance}


def _bench(source: config.Source, overrides: config.Overrides | None, opening: str) -> Bench:
    """The bench, unopened, once every one of `overrides` is known to act on it."""
    idle = {"emulation": "only `metahil emulate` reads it"}
    idle |= dict.fromkeys(ExperimentFile.model_fields, "it is no setting of a bench")
    refuse(asked_in_vain(overrides, idle))
    rig = Bench(source, overrides, opening=opening)
    require_instrument(rig)
    if rig.file.radios:
        idle = {"link.bandwidth_hz": "the radio's sample rate spaces the tones"}
    elif rig.meter:
        keys = ("pilot_symbols", "burst_symbols", "bandwidth_hz", "min_snr_db")
        idle = {f"link.{key}": "a meter reads one level, and no frames" for key in keys}
    else:
        idle = {"link.pilot_symbols": "this bench has no radio"}
    refuse(asked_in_vain(overrides, idle))
    return rig


def _require_updatable(older: Twin, settings: CalibrationSettings) -> None:
    if not older.usable:
        raise RunError(
            "the older twin does not beat the mean by more than chance, so there is nothing to "
            "update; calibrate without --twin"
        )
    if settings.model not in ("auto", kept := older.scores.model.removesuffix(", updated")):
        raise InputError(
            f"calibration.model would have no effect: an update keeps the older twin's model, "
            f"{kept}; leave out one of it and --twin"
        )


def _require_usable(twin: Twin, result: Run) -> None:
    try:
        twin.require_usable()
    except RunError as error:
        raise RunError(f"{error} The measurements are kept in {result.path}") from None


def _calibration_settings(overrides: config.Overrides) -> CalibrationSettings:
    tables = config.Document({"calibration": {}}, "", Path()).changed(overrides).tables
    if others := set(tables) - {"calibration"}:
        raise InputError(f"[{min(others)}] belongs to an experiment, and calibration has none")
    return parse(CalibrationSettings, tables["calibration"], "settings", "calibration")
