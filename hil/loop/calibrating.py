"""The calibration stage, and what a run keeps of a twin."""

from typing import Any

import numpy as np

from hil.bench import Bench
from hil.calibration.fitting.data import Part, parts
from hil.calibration.fitting.scoring import comparable, influence, magnitudes_only
from hil.calibration.measurements import Measurements
from hil.calibration.twin import Twin, load_twin
from hil.common.stored import MEASUREMENTS_FILE, TWIN_FILE
from hil.loop.positions import keep_positions
from hil.runs.folder import Run
from hil.sounding.campaign import CalibrationSettings, calibrate_bench

_PLOTTED_VALUES = 1500
_NOT_USABLE = "The twin does not beat the mean by more than chance, so it is not usable."


def calibrate_into(
    run: Run,
    bench: Bench,
    settings: CalibrationSettings,
    seed: int,
    device: str,
    *,
    needs_phase: bool = False,
    start: Twin | None = None,
) -> Twin:
    """Open the bench, calibrate it, and store the probes and the twin, unless that is done."""
    if (run.path / TWIN_FILE).exists():
        twin = load_twin(run.path, device)
        keep_twin(run, twin, Measurements.load(run.path / MEASUREMENTS_FILE))
        return twin
    with bench:
        run.metrics["provenance"] = bench.provenance
        run.note_devices("calibrate", bench.identities)
        twin, sounding = calibrate_bench(
            bench, settings, seed, device, folder=run.path, start=start, needs_phase=needs_phase
        )
    run.metrics["sounding"] = {
        "stopped_at": sounding.stopped_at,
        "faint_probes": sounding.faint,
        "room_changes": sounding.room_changes,
    }
    note_bench_use(run, "calibrate", bench)
    keep_twin(run, twin, sounding.measurements)
    return twin


def keep_twin(run: Run, twin: Twin, measurements: Measurements | None = None) -> None:
    """Store a twin, its scores, and what the report draws of it."""
    facts = {"usable": twin.usable, "provenance": twin.provenance}
    run.metrics["twin"] = twin.scores.model_dump(mode="json") | facts
    if not twin.usable:
        run.metrics["twin"]["notes"].append(_NOT_USABLE)
    if twin.scores.nominal_nmse_db is not None and twin.scores.nmse_db is not None:
        run.metrics["twin"]["gain_over_nominal_db"] = (
            twin.scores.nominal_nmse_db - twin.scores.nmse_db
        )
    if twin.model.axes:
        keep_positions(run, twin, measurements)
    else:
        _keep_details(run, twin, measurements)
    run.save()
    if not (run.path / TWIN_FILE).exists():
        twin.save(run.path)  # last, since it tells a resumed run that all of this is done


def note_bench_use(run: Run, stage: str, bench: Bench) -> None:
    """Add a stage's bench time and surface writes to the run's totals."""
    use = run.metrics.setdefault("bench", {})
    stages = use.setdefault("stages", {})
    stages[stage] = {"time_s": bench.elapsed_s, "surface_writes": bench.writes}
    for key in ("time_s", "surface_writes"):
        use[key] = sum(spent[key] for spent in stages.values())


def _keep_details(run: Run, twin: Twin, measurements: Measurements | None) -> None:
    run.details["twin"] = {
        "influence_db": {
            name: (10 * np.log10((power / (power.mean() or 1)).clip(1e-6))).round(1).tolist()
            for name, power in influence(twin.model).items()
        }
    }
    if measurements is not None:
        run.details["twin"]["held_out"] = _held_out(twin, measurements)


def _held_out(twin: Twin, measurements: Measurements) -> dict[str, Any]:
    held = measurements.rows(parts(measurements.patterns)[measurements.pattern] == Part.HELD_OUT)
    held = held.rows(slice(max(2, _PLOTTED_VALUES // held.response[0].size)))
    predicted = twin.predict(dict(zip(twin.layout.surfaces, held.codes.values(), strict=True)))
    measured = comparable(held.response, predicted, held.phase)
    if magnitudes_only(measured, held.phase):
        quantity, pair = "power (dB)", 20 * np.log10(np.abs([measured, predicted]).clip(1e-12))
    else:
        # The mean is taken out, as it is in the score, so that a static path flatters nothing.
        varying = (np.array([measured, predicted]) - measured.mean(0)) / twin.level
        quantity, pair = "response (I and Q, mean removed)", varying.view(np.float32)
    values = pair.reshape(2, -1)[:, : 2 * _PLOTTED_VALUES].astype(float).round(3)
    return {"quantity": quantity, "measured": values[0].tolist(), "predicted": values[1].tolist()}
