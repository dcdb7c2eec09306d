"""Where the antennas stand, as the surface sees them, at each of a log's positions.

Vectors are `(normal, along, up)` in the surface's own frame. A position is `(azimuth, elevation)`
in degrees, in the log's own numbers.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hil.common.geometry import SurfaceSpec

AXES = ("azimuth_deg", "elevation_deg")
MOVERS = ("surface", "receiver", "transmitter")
ORDERS = (
    "row by row",
    "column by column",
    "row by row, with the board on its side",
    "row by row, back and forth",
    "column by column, back and forth",
)
_GRAZING = 0.02  # the cosine below which a cell sends and receives no less
_NEAREST_WAVELENGTHS = 2.0  # antennas that pass one another come no closer than this

Vector = tuple[Any, Any, Any]


@dataclass(frozen=True)
class Mount:
    """The choices that a log leaves open, and that no small step can change."""

    moving: str
    order: str = ORDERS[0]
    azimuth_sign: int = 1
    elevation_sign: int = 1
    tilt_rides_on_turn: bool = True  # otherwise the azimuth axis is itself tilted


class Geometry(NamedTuple):
    """The continuous unknowns. Angles are in radians. The search holds arrays of them.

    If the surface turns, the antennas stand at plus and minus `first_azimuth` in the room.
    Otherwise the first antenna is the fixed one, and the log gives the second one's direction.
    """

    azimuth_zero: Any = 0.0
    elevation_zero: Any = 0.0
    first_azimuth: Any = 0.0
    first_elevation: Any = 0.0
    second_elevation: Any = 0.0
    log_row_pitch: Any = 0.0  # over the nominal pitch
    log_column_pitch: Any = 0.0
    log_first_distance: Any = 0.0  # in metres
    log_second_distance: Any = 0.0
    roll: Any = 0.0  # of the board, about its normal
    offset_normal: Any = 0.0  # of the board's centre from the pivot, in wavelengths
    offset_along: Any = 0.0
    offset_up: Any = 0.0
    log_exponent: Any = math.log(0.5)  # a cell's amplitude falls as a power of the cosine, each way
    vertical_rolloff: Any = 0.0  # and further, up and down
    taper: Any = 0.0  # of the antennas' beams, in nepers at the board's corner


def arranged(spec: SurfaceSpec, order: str) -> tuple[np.ndarray, tuple[float, float]]:
    """The number of the code at each place on the board `[rows, cols]`, and the nominal pitches."""
    numbers = np.arange(spec.cells).reshape(spec.rows, spec.cols)
    if order.endswith("on its side"):
        return numbers.T, (spec.pitch_m[1], spec.pitch_m[0])
    by_column = order.startswith("column")
    lines = numbers.reshape(spec.cols, spec.rows) if by_column else numbers
    if order.endswith("back and forth"):
        lines[1::2] = lines[1::2, ::-1].copy()
    return lines.T if by_column else lines, spec.pitch_m


def directions(mount: Mount, geometry: Geometry, positions: np.ndarray) -> tuple[Vector, Vector]:
    """Unit vectors from the pivot to each antenna, at `positions` `[n, 2]`."""
    azimuth, elevation = np.deg2rad(positions).T
    turn = mount.azimuth_sign * (azimuth - geometry.azimuth_zero)
    tilt = mount.elevation_sign * (elevation - geometry.elevation_zero)
    cos_turn, sin_turn, cos_tilt, sin_tilt = np.cos(turn), np.sin(turn), np.cos(tilt), np.sin(tilt)

    def turned(x: Any, y: Any, z: Any) -> Vector:
        return x * cos_turn + y * sin_turn, y * cos_turn - x * sin_turn, z

    def tilted(x: Any, y: Any, z: Any) -> Vector:
        return x * cos_tilt + z * sin_tilt, y, z * cos_tilt - x * sin_tilt

    def seen(towards: Vector) -> Vector:
        return tilted(*turned(*towards)) if mount.tilt_rides_on_turn else turned(*tilted(*towards))

    first = _towards(geometry.first_azimuth, geometry.first_elevation)
    if mount.moving == "surface":
        return seen(first), seen(_towards(-geometry.first_azimuth, geometry.second_elevation))
    if mount.tilt_rides_on_turn:
        return first, (cos_tilt * cos_turn, cos_tilt * sin_turn, sin_tilt)
    return first, (cos_turn * cos_tilt, sin_turn, cos_turn * sin_tilt)


def _towards(azimuth: Any, elevation: Any) -> Vector:
    level = np.cos(elevation)
    return level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)


@dataclass(frozen=True)
class Scene:
    """A surface and two antennas, at one wavelength."""

    spec: SurfaceSpec
    wavelength_m: float
    mount: Mount
    geometry: Geometry

    @property
    def numbers(self) -> np.ndarray:
        """The number of the code at each place on the board, `[rows, cols]`."""
        return arranged(self.spec, self.mount.order)[0]

    @property
    def pitch_m(self) -> np.ndarray:
        """The fitted distance between rows, and between columns."""
        stretch = np.exp([self.geometry.log_row_pitch, self.geometry.log_column_pitch])
        return np.array(arranged(self.spec, self.mount.order)[1]) * stretch

    @property
    def distances_m(self) -> np.ndarray:
        """From the pivot to each antenna."""
        return np.exp([self.geometry.log_first_distance, self.geometry.log_second_distance])

    @property
    def offset_m(self) -> np.ndarray:
        """From the pivot to the board's centre."""
        known = self.geometry
        return self.wavelength_m * np.array(
            [known.offset_normal, known.offset_along, known.offset_up]
        )

    def bearings(self, positions: np.ndarray) -> np.ndarray:
        """Unit vectors `[2, n, 3]` from the pivot to each antenna."""
        first, second = directions(self.mount, self.geometry, positions)
        x, y, z = np.reshape(np.broadcast_arrays(*first, *second), (2, 3, -1)).transpose(1, 0, 2)
        cos, sin = np.cos(self.geometry.roll), np.sin(self.geometry.roll)
        return np.stack([x, y * cos + z * sin, z * cos - y * sin], axis=-1)

    def links(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each antenna's spherical wave on each cell, complex `[n, rows, cols]`, near 1 in size."""
        first, second = self.bearings(positions)
        first_m, second_m = self.distances_m
        if self.mount.moving == "surface":
            fixed = self._link(first * first_m - self.offset_m, first_m)
        else:
            fixed = self._link(first[:1] * first_m, first_m)
        moving = self._link(second * second_m - self.offset_m, second_m)
        return np.broadcast_to(fixed, moving.shape), moving

    def _link(self, antenna_m: np.ndarray, distance_m: float) -> np.ndarray:
        rows, cols = self.numbers.shape
        up_m = (((rows - 1) / 2 - np.arange(rows)) * self.pitch_m[0]).astype("f4")[:, None]
        along_m = ((np.arange(cols) - (cols - 1) / 2) * self.pitch_m[1]).astype("f4")
        range_m = np.linalg.norm(antenna_m, axis=1)
        known, wavenumber = self.geometry, float(2 * np.pi / self.wavelength_m)
        normal, along, up = (antenna_m.T / range_m).astype("f4")[..., None, None]
        centre_m = range_m.astype("f4")[:, None, None]
        # Paths are taken relative to the centre's, so that single precision is enough.
        nearer_m, radius_m2 = along * along_m + up * up_m, along_m**2 + up_m**2
        excess_m2 = radius_m2 - 2 * centre_m * nearer_m
        path_m = np.sqrt(np.maximum(centre_m**2 + excess_m2, 1e-8))
        pivot_m = (range_m - distance_m).astype("f4")[:, None, None]
        phase = -wavenumber * (excess_m2 / (path_m + centre_m) + pivot_m)
        cosine = np.maximum(normal * centre_m / path_m, _GRAZING)
        off_axis = (radius_m2 - nearer_m**2) / max(float(radius_m2.max()), 1e-12)
        nepers = (
            math.exp(known.log_exponent) * np.log(cosine)
            - float(known.vertical_rolloff) * up**2
            - float(known.taper) * off_axis
        )
        size = np.exp(nepers) * float(distance_m) / path_m
        link = np.empty(size.shape, np.complex64)
        link.real, link.imag = size * np.cos(phase), size * np.sin(phase)
        return link

    def leak(self, positions: np.ndarray) -> np.ndarray:
        """The direct path between the antennas, complex `[n]`. It is 1 if neither moves."""
        if self.mount.moving == "surface":
            return np.ones(len(positions), np.complex64)
        broadside = np.rad2deg([self.geometry.azimuth_zero, self.geometry.elevation_zero])
        first, second = self.bearings(np.vstack([broadside, positions]))
        first_m, second_m = self.distances_m
        apart_m = np.linalg.norm(first * first_m + self.offset_m - second * second_m, axis=1)
        size = (
            (first_m + second_m) / 2 / np.hypot(apart_m, _NEAREST_WAVELENGTHS * self.wavelength_m)
        )
        delay = np.exp(-2j * np.pi * (apart_m - apart_m[0]) / self.wavelength_m)
        return (size * delay)[1:].astype(np.complex64)
