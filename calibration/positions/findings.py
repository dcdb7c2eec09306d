"""What a fit found out about the bench, and what the log could not tell it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hil.calibration.positions.geometry import AXES, Mount, Scene, directions
from hil.calibration.positions.model import OverPositions
from hil.calibration.positions.scoring import levels_db

_FAR_RAD = 0.3  # a wave that lags less than this at the board's corner is as good as plane
_NARROW_DEG = 60.0


def fitted_geometry(model: OverPositions) -> dict[str, Any]:
    """The fitted scene as JSON values. Angles are in degrees, and zeros in the log's numbers."""
    scene, weights = model.scene, model.weights
    known, mount = scene.geometry, scene.mount
    middles = model.array("positions").mean(0)
    zeros = (_broadside(scene) - middles + 180) % 360 - 180 + middles
    signs = mount.azimuth_sign, mount.elevation_sign
    first, second = {
        "surface": ("one antenna", "other antenna"),
        "receiver": ("transmitter", "receiver"),
        "transmitter": ("receiver", "transmitter"),
    }[mount.moving]
    first_m, second_m = scene.distances_m.tolist()
    facing = np.where([axis in model.axes for axis in AXES], zeros, middles)
    to_first, to_second = scene.bearings(facing[None])[:, 0]
    antennas = {
        first: _place(first_m, to_first),
        second: {"distance_m": second_m},
    }
    if mount.moving == "surface":
        antennas[second] = _place(second_m, to_second)
    scale, floor = abs(model.array("scale").item()), model.array("floor")[0]
    return {
        "zero_deg": {a: float(z) for a, z in zip(AXES, zeros, strict=True) if a in model.axes},
        "sign": {axis: sign for axis, sign in zip(AXES, signs, strict=True) if axis in model.axes},
        "tilt_rides_on_turn": mount.tilt_rides_on_turn if len(model.axes) > 1 else None,
        "cell_order": mount.order,
        "antennas": antennas,
        "pitch_m": scene.pitch_m.tolist(),
        "width_m": float(scene.pitch_m[1] * scene.numbers.shape[1]),
        "offset_m": scene.offset_m.tolist(),
        "roll_deg": float(np.rad2deg(known.roll)),
        "element_exponent": float(np.exp(known.log_exponent)),
        "board_db": float(levels_db(weights["board"][0]) - levels_db(weights["states"][0])),
        "leakage_db": float(levels_db(scale * weights["leakage"][0])),
        "floor_db": float(levels_db(scale * floor)) if floor else None,
    }


def _broadside(scene: Scene) -> np.ndarray:
    """The position `[2]` at which the board faces the moving antenna, or midway between both.

    A turning board's own zero of tilt trades against the antennas' height, and this does not.
    """
    known, mount = scene.geometry, scene.mount
    zeros = np.rad2deg([known.azimuth_zero, known.elevation_zero])
    if mount.moving != "surface":
        return zeros
    x, y, z = np.sum(directions(mount, known, zeros[None]), axis=0)[:, 0]
    if mount.tilt_rides_on_turn:
        turn, tilt = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
    else:
        turn, tilt = np.arctan2(y, np.hypot(x, z)), np.arctan2(z, x)
    return zeros + np.rad2deg([mount.azimuth_sign * turn, mount.elevation_sign * tilt])


def _place(distance_m: float, bearing: np.ndarray) -> dict[str, float]:
    normal, along, up = bearing
    azimuth_deg, elevation_deg = np.rad2deg([np.arctan2(along, normal), np.arcsin(up)]).tolist()
    return {"distance_m": distance_m, "azimuth_deg": azimuth_deg, "elevation_deg": elevation_deg}


def ambiguities(model: OverPositions, rivals: Sequence[Mount], pitch_known: bool) -> dict[str, str]:
    """Each finding that the log cannot tell from another. `rivals` fitted about as well."""
    scene, found = model.scene, {}
    mount = scene.mount
    if "azimuth_deg" in model.axes:
        found["the azimuth's sign"] = "from columns that are numbered from the other side"
    if "elevation_deg" in model.axes:
        found["the elevation's sign"] = "from rows that are numbered from the bottom"
    else:
        found["up"] = "from down, if the rows are numbered from the bottom"
        found["each elevation"] = "from the other and the board's tilt, except roughly"
    if mount.moving == "surface":
        found["the transmitter"] = "from the receiver"
    found["each distance"] = "from the other, except roughly: their harmonic mean is sharper"
    corner_m2 = np.sum((scene.pitch_m * scene.numbers.shape / 2) ** 2)
    if np.pi * corner_m2 / scene.wavelength_m * np.sum(1 / scene.distances_m) < _FAR_RAD:
        found["each distance"] = "from a greater one, since both antennas are in the far field"
    if not pitch_known and mount.moving == "surface":
        found["the pitch"] = "from the angle between the antennas, except roughly: give --pitch-m"
    spans_deg = np.ptp(model.array("positions"), axis=0)
    if spans_deg.max() < _NARROW_DEG:
        found["the angles"] = "from others several degrees away, since the sweep is narrow"
    others = []
    for rival in rivals:
        changes = {
            f"cells numbered {rival.order}": rival.order != mount.order,
            "the other sign of azimuth": rival.azimuth_sign != mount.azimuth_sign,
            "the other sign of elevation": rival.elevation_sign != mount.elevation_sign,
            "the axes nested the other way": rival.tilt_rides_on_turn != mount.tilt_rides_on_turn,
        }
        others.append(" and ".join(change for change, differs in changes.items() if differs))
    if others:
        found["this fit"] = "from one with " + "; or with ".join(others)
    return found
