"""What a run keeps of a twin over positions: its tables, and the curves that its report draws."""

from typing import Any

import numpy as np

from hil.calibration.fitting.data import Part, parts
from hil.calibration.measurements import Measurements
from hil.calibration.positions.fit import one_tone
from hil.calibration.positions.geometry import AXES
from hil.calibration.positions.model import OverPositions
from hil.calibration.positions.scoring import LOBE_DB, levels_db
from hil.calibration.positions.sweep import Sweep
from hil.calibration.twin import Twin
from hil.runs.folder import Run

_PANELS, _HELD_OUT_PANELS, _MAPS = 30, 10, 3
_CURVE_POINTS, _MAP_POINTS = 240, 2500

Rows = list[tuple[str, str]]


def keep_positions(run: Run, twin: Twin, measurements: Measurements | None) -> None:
    """Add the fitted geometry to the run's tables, and the beam patterns to its details."""
    assert isinstance(twin.model, OverPositions)
    facts = twin.scores.positions
    tables = run.metrics.setdefault("tables", {})
    tables["Over positions"] = _errors(twin)
    if twin.usable:  # otherwise the geometry is chance
        tables["Fitted geometry"] = _geometry(facts["geometry"])
        tables["The log cannot tell apart"] = list(facts["cannot_tell"].items())
    run.details["twin"] = {}
    if measurements is not None:
        run.details["twin"]["beams"] = _beams(twin.model, one_tone(measurements.heard()))


def _errors(twin: Twin) -> Rows:
    scores, facts = twin.scores, twin.scores.positions
    rows = [("what moved", f"the {facts['moving']}"), ("positions", f"{facts['count']:,}")]
    rows += [(_word(a), f"{low:g}° to {high:g}°") for a, (low, high) in facts["range_deg"].items()]
    against = "{rmse_db:.2f} dB rms; each position's mean has {mean_rmse_db:.2f} dB".format
    rows.append(("held-out error", against(**scores.model_dump())))
    if (lobes := facts["lobes"])["readings"]:
        rows.append(("the same on the lobes", against(**lobes)))
        over = f"{LOBE_DB:g} dB or more over their position's median"
        rows.append(("lobes", f"{lobes['readings']:,} held-out readings, {over}"))
    return rows


def _geometry(fitted: dict[str, Any]) -> Rows:
    rows = [
        (_word(axis), f"broadside at {zero:.1f}°, sign {fitted['sign'][axis]:+d}")
        for axis, zero in fitted["zero_deg"].items()
    ]
    if (rides := fitted["tilt_rides_on_turn"]) is not None:
        rows.append(("axes", "elevation over azimuth" if rides else "azimuth over elevation"))
    rows.append(("cell order", fitted["cell_order"]))
    for name, place in fitted["antennas"].items():
        angles = (f", {_word(axis)} {place[axis]:.1f}°" for axis in AXES if axis in place)
        rows.append((name, f"{place['distance_m']:.2f} m away{''.join(angles)}"))
    row_mm, column_mm = np.multiply(fitted["pitch_m"], 1e3)
    offset = ", ".join(f"{round(1e3 * metres)}" for metres in fitted["offset_m"])
    rows += [
        ("pitch", f"{row_mm:.1f} mm between rows, {column_mm:.1f} mm between columns"),
        ("centre from the pivot", f"{offset} mm (forward, along, up)"),
        ("element pattern", f"amplitude as cosine^{fitted['element_exponent']:.2f}, each way"),
        (
            "board's own reflection",
            f"{fitted['board_db']:+.1f} dB against the cells' switched part",
        ),
        ("leakage", f"{fitted['leakage_db']:.1f} dB, in the log's unit"),
    ]
    if fitted["floor_db"] is not None:
        rows.append(
            ("floor of noise and misfit", f"{fitted['floor_db']:.1f} dB, in the log's unit")
        )
    return rows


def _word(axis: str) -> str:
    return axis.removesuffix("_deg")


def _beams(model: OverPositions, measurements: Measurements) -> dict[str, Any]:
    """Each pattern's cut along the finer axis, and maps of some held-out ones over both axes."""
    sweep = Sweep.of(measurements)
    held = parts(measurements.patterns) == Part.HELD_OUT
    shown = [*np.flatnonzero(held)[:_HELD_OUT_PANELS], *np.flatnonzero(~held)][:_PANELS]
    along = int(np.argmax([len(np.unique(angles)) for angles in sweep.positions.T]))
    departure = np.abs(sweep.centred(sweep.values))
    cuts = []
    maps: list[dict[str, Any]] = []
    for pattern in shown:
        codes, seen = sweep.codes[[pattern]], sweep.seen[:, pattern]
        # The cut passes where this pattern differs most from the others.
        through = np.where(seen, departure[:, pattern], -1).argmax()
        across = sweep.positions[through, 1 - along]
        on_cut = seen & (sweep.positions[:, 1 - along] == across)
        angles = sweep.positions[on_cut, along]
        fine = np.full((_CURVE_POINTS, 2), across)
        fine[:, along] = np.linspace(angles.min(), angles.max(), _CURVE_POINTS)
        cuts.append(
            {
                "pattern": int(pattern) + 1,
                "held_out": bool(held[pattern]),
                "across_deg": float(across) if len(model.axes) > 1 else None,
                "measured": _listed(angles, levels_db(sweep.values[on_cut, pattern])),
                "twin": _listed(fine[:, along], levels_db(model.table(codes, fine)[:, 0])),
            }
        )
        if held[pattern] and len(model.axes) > 1 and len(maps) < _MAPS:
            rows = np.flatnonzero(seen)[:: -(-seen.sum() // _MAP_POINTS)]
            values = sweep.values[rows, pattern], model.table(codes, sweep.positions[rows])[:, 0]
            points = _listed(*sweep.positions[rows].T, *map(levels_db, values))
            maps.append({"pattern": int(pattern) + 1, "points": points})
    return {
        "along": _word(AXES[along]),
        "across": _word(AXES[1 - along]),
        "cuts": cuts,
        "maps": maps,
    }


def _listed(*columns: np.ndarray) -> list[list[float]]:
    return np.array(columns, float).round(2).tolist()
