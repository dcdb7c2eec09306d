"""Beams from the geometry and the cell table alone. Nothing is measured.

Each cell adds the wave that reaches it, times its code's response, times `exp(-j k r)` for the way
on to the target. The codes are chosen to make that sum as large as the cells allow.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Codes, Layout
from hil.common.units import decibels

_PHASES = 1024  # wanted phases round the circle, each with its best code
_OFFSETS = 64  # common phase offsets that are tried
_NEAREST_M = 1e-3
_NOTABLE_LOSS_DB = 3.0

# What each cell of a surface's last layer passes on to a target, complex `[cells]`.
_Onward = Callable[[SurfaceSpec], np.ndarray]


class Steering:
    """Makes the beams of one layout.

    Directions are seen from the first surface: azimuth is counter-clockwise from its normal, seen
    from above, and elevation is upward. A stack steers with its last layer. Of surfaces in series,
    each but the last is focused on the next.

    Args:
        layout: The bench's layout.
        fixed: By name, the only patterns `[n, layers, rows, cols]` that a surface can show.

    Attributes:
        notes: What was assumed for the beams so far, in sentences for the user.
    """

    def __init__(self, layout: Layout, fixed: Codes | None = None) -> None:
        self._layout, self._fixed = layout, fixed or {}
        self._wavenumber = 2 * np.pi / layout.wavelength_m
        self._tables = {name: np.array(spec.table) for name, spec in layout.surfaces.items()}
        self._best_codes = {name: _best_codes(table) for name, table in self._tables.items()}
        self._tie_loss_db = 0.0
        self._assumed = self._assumptions()
        self._upstream: Codes = {}
        self._arriving: dict[str, np.ndarray] = {}  # at the last surface of each route
        for route in layout.routes:
            wave = self._from_transmitter(layout.surfaces[route[0]])
            for name, following in pairwise(route):
                wave = self._relay(name, wave, layout.surfaces[following])
            self._arriving[route[-1]] = self._at_last_layer(route[-1], wave)

    @property
    def notes(self) -> list[str]:
        if self._tie_loss_db < _NOTABLE_LOSS_DB:
            return list(self._assumed)
        tied = (
            f"The tied cells cost up to {self._tie_loss_db:.0f} dB here. Tied columns steer only "
            "in azimuth, and tied rows only in elevation."
        )
        return [*self._assumed, tied]

    def toward(self, azimuth_deg: float, elevation_deg: float = 0.0) -> Codes:
        """The pattern whose far-field beam points that way. Both angles are within 90 degrees."""
        for axis, angle_deg in (("azimuth", azimuth_deg), ("elevation", elevation_deg)):
            if abs(angle_deg) > 90:
                raise InputError(
                    f"the {axis} of a beam runs from -90 to 90 degrees, with 0 straight ahead; "
                    f"{angle_deg:g} is behind the surface"
                )
        first = next(iter(self._layout.surfaces.values()))
        azimuth, elevation = np.deg2rad([first.azimuth_deg + azimuth_deg, elevation_deg])
        level = np.cos(elevation)
        direction = np.array([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)])
        return self._aimed(
            lambda spec: np.exp(1j * self._wavenumber * spec.positions_m()[-1] @ direction)
        )

    def onto(self, point_m: np.ndarray) -> Codes:
        """The pattern that focuses on a point `[3]`, in the coordinates of the bench file."""
        return self._aimed(lambda spec: self._spherical(spec, -1, point_m, "the focus"))

    def _assumptions(self) -> list[str]:
        transmitters, found = self._layout.antennas.tx_m, []
        if not transmitters:
            found.append(
                "The bench file does not place the transmitter, so this assumes a wave from "
                "straight ahead. If it stands elsewhere, or nearby, give tx_m under [antennas]."
            )
            if any(spec.levels == 2 for spec in self._layout.surfaces.values()):
                found.append("One-bit cells in such a wave also send a mirror beam.")
        elif len(transmitters) > 1:
            found.append("This steers the wave of the first transmit antenna.")
        if any(spec.layers > 1 for spec in self._layout.surfaces.values()):
            found.append("A stack steers with its last layer. The others are left uniform.")
        return found

    def _aimed(self, onward: _Onward) -> Codes:
        specs = self._layout.surfaces
        weights = {name: wave * onward(specs[name]) for name, wave in self._arriving.items()}
        found = self._upstream | self._strongest(weights)
        return self._layout.checked(found)

    def _strongest(self, weights: dict[str, np.ndarray]) -> Codes:
        """The codes that maximise the magnitude of the sum of `weights` `[cells]` times cells."""
        found, free = {}, {}
        for name, by_cell in weights.items():
            spec = self._layout.surfaces[name]
            if name in self._fixed:
                last = self._fixed[name][:, -1].reshape(-1, spec.cells)
                found[name] = self._fixed[name][np.abs(self._tables[name][last] @ by_cell).argmax()]
                continue
            free[name] = np.zeros(spec.control_count, complex)
            np.add.at(free[name], spec.controls[-1].ravel(), by_cell)
            kept = np.abs(free[name]).sum() / np.abs(by_cell).sum()
            self._tie_loss_db = max(self._tie_loss_db, -decibels(kept**2))
        wanted = {n: np.round(-np.angle(w) / (2 * np.pi) * _PHASES) for n, w in free.items()}

        def codes_at(name: str, offset: np.ndarray) -> np.ndarray:
            return self._best_codes[name][(wanted[name] + offset).astype(int) % _PHASES]

        # Any common phase gives the same ideal beam, but few-bit cells round some of them better.
        offsets = np.arange(0, _PHASES, _PHASES // _OFFSETS)[:, None]
        sums = sum(self._tables[n][codes_at(n, offsets)] @ w for n, w in free.items())
        for name in free:
            spec = self._layout.surfaces[name]
            found[name] = spec.to_cells(codes_at(name, offsets[np.abs(sums).argmax()]))
            found[name][:-1] = np.abs(self._tables[name]).argmax()
        return found

    def _from_transmitter(self, spec: SurfaceSpec) -> np.ndarray:
        if not (transmitters := self._layout.antennas.tx_m):
            return np.ones(spec.cells, complex)
        return self._spherical(spec, 0, np.array(transmitters[0]), "antennas.tx_m")

    def _relay(self, name: str, wave: np.ndarray, following: SurfaceSpec) -> np.ndarray:
        """Focus one surface on the next, and return the wave `[cells]` that then arrives there."""
        spec = self._layout.surfaces[name]
        from_m, to_m = spec.positions_m()[-1].mean(0), following.positions_m()[0].mean(0)
        weights = self._at_last_layer(name, wave) * self._spherical(spec, -1, to_m, "a surface")
        self._upstream |= self._strongest({name: weights})
        at_centre = self._tables[name][self._upstream[name][-1].ravel()] @ weights
        spread = self._spherical(following, 0, from_m, "a surface")
        return at_centre * spread * np.exp(1j * self._wavenumber * np.linalg.norm(to_m - from_m))

    def _at_last_layer(self, name: str, wave: np.ndarray) -> np.ndarray:
        """Carry a wave `[cells]` through a stack's uniform layers, by Rayleigh and Sommerfeld."""
        spec = self._layout.surfaces[name]
        if spec.layers == 1 or spec.gap_m is None:
            return wave
        size = (2 * spec.rows, 2 * spec.cols)  # so that the convolution does not wrap round
        down_m, along_m = (
            np.fft.fftfreq(n, 1 / n) * pitch_m
            for n, pitch_m in zip(size, spec.pitch_m, strict=True)
        )
        distance_m = np.sqrt(down_m[:, None] ** 2 + along_m**2 + spec.gap_m**2)
        kernel = (1 / distance_m + 1j * self._wavenumber) / distance_m**2
        kernel *= spec.gap_m * np.prod(spec.pitch_m) / (2 * np.pi)
        spectrum = np.fft.fft2(kernel * np.exp(-1j * self._wavenumber * distance_m))
        table, field = self._tables[name], wave.reshape(spec.rows, spec.cols)
        for _ in range(spec.layers - 1):
            passed = np.fft.fft2(field * table[np.abs(table).argmax()], size)
            field = np.fft.ifft2(passed * spectrum)[: spec.rows, : spec.cols]
        return field.ravel()

    def _spherical(
        self, spec: SurfaceSpec, layer: int, point_m: np.ndarray, what: str
    ) -> np.ndarray:
        """The path `[cells]` between a point and each cell, with the cell's projected area."""
        step_m = point_m - spec.positions_m()[layer]
        ahead_m, distance_m = np.abs(step_m @ spec.axes()[0]), np.linalg.norm(step_m, axis=1)
        if ahead_m.min() < _NEAREST_M:
            raise InputError(
                f"{what} lies in the plane of the surface. Points are X,Y,Z in metres, and a "
                "surface faces +X unless the bench file turns it"
            )
        amplitude = np.sqrt(ahead_m / distance_m) / distance_m
        return amplitude * np.exp(-1j * self._wavenumber * distance_m)


def _best_codes(table: np.ndarray) -> np.ndarray:
    """For each wanted phase `[_PHASES]`, the code whose response reaches furthest that way."""
    points = np.stack([table.real, table.imag], axis=1)
    phases = 2 * np.pi * np.arange(_PHASES) / _PHASES
    return np.array([(points @ way).argmax() for way in np.c_[np.cos(phases), np.sin(phases)]])
