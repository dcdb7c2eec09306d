"""The commands that measure a bench or read a file, and train nothing."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from calibration import measurements as measurement_files
from calibration.fading.sets import FILE_NAME as CHANNELS_FILE
from calibration.fitting.coverage import require_enough
from calibration.fitting.fit import fit as fit_twin
from calibration.formats import FileOptions, read_measurements
from calibration.twin import load_twin
from drivers.errors import InputError
from drivers.settings import parse
from hil import config
from hil.bench import Bench
from hil.channels.bench import BenchChannel
from hil.experiment import split_overrides
from hil.loop.calibrating import calibrate_into, keep_twin, note_bench_use
from hil.loop.plan import bench_settings, checked_device
from hil.loop.recording import Folder, origin, reported
from hil.runs.folder import Run, check_free
from hil.sounding import channels
from hil.sounding.campaign import CalibrationSettings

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
    with Run.recording(out, "calibrate", rig.name, record | origin(start), resume) as result:
        if result.done:
            return reported(result)
        calibrate_into(result, rig, settings, seed, device, start=older)
    return reported(result)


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
    return reported(result)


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
    return reported(result)


def verify(
    twin: Folder, bench: config.Source, *, seed: int = 0, overrides: config.Overrides | None = None
) -> dict[str, Any]:
    """Test a stored twin on its few reference patterns. Nothing is written."""
    rig = Bench(bench, overrides, opening=f"verify {seed}")
    known = load_twin(twin).on(rig.layout)
    with rig:
        verdict = BenchChannel(rig, known).verdict
    return {"stale": verdict.stale(), **asdict(verdict), "provenance": rig.provenance}


def _calibration_settings(overrides: config.Overrides) -> CalibrationSettings:
    tables = config.Document({"calibration": {}}, "", Path()).changed(overrides).tables
    for table in set(tables) - {"calibration"}:
        raise InputError(f"[{table}] belongs to an experiment, and calibration has none")
    return parse(CalibrationSettings, tables["calibration"], "settings", "calibration")
