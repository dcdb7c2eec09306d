"""Where positioners put the surfaces and antennas. All turn about the first surface's centre."""

from collections.abc import Mapping

import numpy as np

from hil.common.geometry import SurfaceSpec

# Degrees, by what moves and the axis, as in `("receiver", "azimuth_deg")`.
Angles = Mapping[tuple[str, str], float]


class Pose:
    """The rigid turns that `angles` give, about `pivot` as the bench file places it."""

    def __init__(self, pivot: SurfaceSpec, angles: Angles) -> None:
        self._centre_m, self._angles = np.array(pivot.position_m), angles
        self._facing_deg = pivot.azimuth_deg
        turn_deg = angles.get(("surface", "azimuth_deg"), 0.0)
        tilt_deg = angles.get(("surface", "elevation_deg"), 0.0)
        self._turn = _frame(self._facing_deg + turn_deg, tilt_deg) @ _frame(self._facing_deg, 0).T

    def cells_m(self, points_m: np.ndarray) -> np.ndarray:
        """Points `[..., 3]` that are fixed to the surfaces."""
        return self._turned(points_m, self._turn) if self._angles else points_m

    def normal(self, spec: SurfaceSpec) -> np.ndarray:
        """Where a surface faces `[3]`."""
        return self._turn @ spec.axes()[0] if self._angles else spec.axes()[0]

    def antennas_m(self, end: str, nominal_m: np.ndarray, true_m: np.ndarray) -> np.ndarray:
        """The antennas `[n, 3]` of one `end`, turned to put their nominal centre at its angles."""
        azimuth, elevation = (end, "azimuth_deg"), (end, "elevation_deg")
        if azimuth not in self._angles and elevation not in self._angles:
            return true_m
        x, y, z = nominal_m.mean(axis=0) - self._centre_m
        from_deg = np.rad2deg([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
        to_deg = [from_deg[0], self._angles.get(elevation, from_deg[1])]
        if azimuth in self._angles:
            behind = np.cos(np.deg2rad(from_deg[0] - self._facing_deg)) < 0
            to_deg[0] = self._facing_deg + 180 * behind + self._angles[azimuth]
        return self._turned(true_m, _frame(*to_deg) @ _frame(*from_deg).T)

    def _turned(self, points_m: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        return self._centre_m + (points_m - self._centre_m) @ rotation.T


def _frame(azimuth_deg: float, elevation_deg: float) -> np.ndarray:
    """The rotation `[3, 3]` that takes +x to that direction, and keeps +y level."""
    angles = np.deg2rad([azimuth_deg, elevation_deg])
    (cos_a, cos_e), (sin_a, sin_e) = np.cos(angles), np.sin(angles)
    return np.array(
        [
            [cos_a * cos_e, -sin_a, -cos_a * sin_e],
            [sin_a * cos_e, cos_a, -sin_a * sin_e],
            [sin_e, 0.0, cos_e],
        ]
    )
