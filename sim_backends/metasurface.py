"""The true physics of one surface or stack: faulty cells, mutual coupling, misplaced layers."""

import math

import numpy as np

from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.measured_cells import MeasuredCells
from hil.common.seeds import complex_normal, stream
from hil.common.units import SPEED_OF_LIGHT_M_S
from hil.sim_backends.activation import Drive, activated
from hil.sim_backends.effects import SurfaceEffects

MAX_CELLS = 1600  # in a layer; the matrices here are dense


def check_size(spec: SurfaceSpec) -> None:
    """Refuse a surface too large to simulate."""
    if spec.cells > MAX_CELLS:
        raise InputError(f"a simulated layer has at most {MAX_CELLS} cells, not {spec.cells}")


class Metasurface:
    """Maps the field on the first layer to the field that leaves the last.

    `table` `[levels]` is what a faultless cell would do at the carrier. If `measured` has several
    frequencies, the cells follow it across the band.
    """

    def __init__(
        self,
        spec: SurfaceSpec,
        table: np.ndarray,
        frequency_hz: float,
        effects: SurfaceEffects,
        seed: int,
        name: str,
        measured: MeasuredCells | None = None,
    ) -> None:
        self.spec = spec
        self._frequency_hz, self._effects = frequency_hz, effects
        self._errors, self._shown, self.stuck = _cells(spec, effects, stream(seed, name, "cells"))
        self.loads = self._errors * table[self._shown]  # [layers, cells, levels], at the carrier
        self._measured = measured if measured and len(measured.responses) > 1 else None
        self.positions_m = _placement(spec, effects, stream(seed, name, "placement"))
        wavenumber = 2 * np.pi * frequency_hz / SPEED_OF_LIGHT_M_S
        self.coupling = _coupling(spec, wavenumber, effects, stream(seed, name, "coupling"))
        self._coupling_norm = effects.coupling_norm
        self._single = None if self.coupling is None else self.coupling.astype(np.complex64)
        self._hops_by_band: dict[bytes, list[np.ndarray]] = {}

    def scatter(
        self, codes: np.ndarray, field: np.ndarray, offsets_hz: np.ndarray, drive: Drive = 0.0
    ) -> np.ndarray:
        """Carry `field` `[f, cells, sources]` through the layers set to `codes`."""
        cells = self.spec.cells
        hops = self._hops(offsets_hz)
        for layer, load in enumerate(self._loads_of(codes, offsets_hz)):
            if layer:
                field = activated(hops[layer - 1] @ field, drive, self._effects)
            field = load * field
            if self.coupling is not None:
                # The outgoing wave b obeys b = load (a + S b), with every order of scattering.
                columns = field.transpose(1, 0, 2).reshape(cells, -1)
                solved = self._scattered(layer, load, columns)
                field = solved.reshape(cells, len(offsets_hz), -1).transpose(1, 0, 2)
        return field

    def _loads_of(self, codes: np.ndarray, offsets_hz: np.ndarray) -> np.ndarray:
        """Each cell's response `[layers, f, cells, 1]`; f is 1 if it is alike across the band."""
        index = codes.reshape(-1, self.spec.cells, 1)
        if self._measured is None:
            return np.take_along_axis(self.loads, index, axis=-1)[:, None]
        errors, shown = (np.take_along_axis(a, index, axis=-1) for a in (self._errors, self._shown))
        tables = self._measured.across(self._frequency_hz + offsets_hz)
        return (errors * tables[:, shown]).swapaxes(0, 1)

    def _hops(self, offsets_hz: np.ndarray) -> list[np.ndarray]:
        band = offsets_hz.tobytes()
        if band not in self._hops_by_band:
            self._hops_by_band[band] = [
                self._diffract(layer, offsets_hz) for layer in range(1, self.spec.layers)
            ]
        return self._hops_by_band[band]

    def _diffract(self, layer: int, offsets_hz: np.ndarray) -> np.ndarray:
        """The Rayleigh-Sommerfeld matrices `[f, cells, cells]` into `layer`."""
        step_m = self.positions_m[layer][:, None] - self.positions_m[layer - 1]
        distance_m = np.linalg.norm(step_m, axis=-1)
        cosine = step_m @ self.spec.axes()[0] / distance_m
        wavenumber = 2 * np.pi * (self._frequency_hz + offsets_hz) / SPEED_OF_LIGHT_M_S
        phase = wavenumber[:, None, None] * distance_m
        spread = math.prod(self.spec.pitch_m) * cosine / (2 * np.pi * distance_m**2)
        hop = spread * (1 + 1j * phase) * np.exp(-1j * phase)
        # Sampling the kernel at a small gap gives gain that no passive stack has.
        return hop / max(1.0, np.linalg.norm(hop[len(hop) // 2], 2))

    def _scattered(self, layer: int, load: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Solve `b = first + load * (coupling @ b)`, by its series where that is the faster way.

        `load` is `[f or 1, cells, 1]`, and `first` is `[cells, f * sources]`.
        """
        assert self.coupling is not None
        assert self._single is not None
        tones, cells = load.shape[:2]
        wide = first.shape[1] / tones > cells / 12
        if self._coupling_norm * np.abs(load).max() > 0.5 or wide:
            return np.hstack(
                [
                    np.linalg.solve(np.eye(cells) - own * self.coupling[layer], columns)
                    for own, columns in zip(load, np.hsplit(first, tones), strict=True)
                ]
            )
        load = load[0] if tones == 1 else load[..., 0].T.repeat(first.shape[1] // tones, 1)
        # The series stops 120 dB down, which is well above its rounding in single precision.
        size = np.linalg.norm(first) or 1.0
        term, load = (first / size).astype(np.complex64), load.astype(np.complex64)
        echoes = np.zeros_like(term)
        while np.vdot(term, term).real > 1e-12:
            term = load * (self._single[layer] @ term)
            echoes += term
        return first + size * echoes


def _cells(
    spec: SurfaceSpec, effects: SurfaceEffects, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's error and true state `[layers, cells, levels]`, and which cells are stuck."""

    def error(gain_db: float, phase_deg: float, states: int) -> np.ndarray:
        gain, phase = rng.standard_normal((2, spec.layers, spec.cells, states))
        return 10 ** (gain * gain_db / 20) * np.exp(1j * phase * np.deg2rad(phase_deg))

    of_cell = error(effects.cell_gain_db, effects.cell_phase_deg, 1)
    errors = of_cell * error(effects.state_gain_db, effects.state_phase_deg, spec.levels)
    count = math.ceil(effects.stuck_fraction * spec.cells)
    stuck = rng.random((spec.layers, spec.cells)).argsort(axis=1) < count
    held = rng.integers(spec.levels, size=(*stuck.shape, 1))
    shown = np.where(stuck[..., None], held, np.arange(spec.levels))
    return np.take_along_axis(errors, shown, axis=-1), shown, stuck


def _placement(spec: SurfaceSpec, effects: SurfaceEffects, rng: np.random.Generator) -> np.ndarray:
    """True cell centres `[layers, cells, 3]`. The first layer defines the frame."""
    positions_m, axes = spec.positions_m(), spec.axes()
    in_plane_m = (positions_m[0] - spec.position_m) @ axes[1:].T
    for layer in range(1, spec.layers):
        assert spec.gap_m is not None
        positions_m[layer:] += rng.choice([-1, 1]) * effects.gap_error * spec.gap_m * axes[0]
        shift_m = rng.standard_normal(2) * effects.offset_error * np.array(spec.pitch_m[::-1])
        lean_m = in_plane_m @ (rng.standard_normal(2) * np.deg2rad(effects.tilt_deg))
        positions_m[layer] += shift_m @ axes[1:] + lean_m[:, None] * axes[0]
    return positions_m


def _coupling(
    spec: SurfaceSpec, wavenumber: float, effects: SurfaceEffects, rng: np.random.Generator
) -> np.ndarray | None:
    """Reciprocal scattering matrices `[layers, cells, cells]` of the stated norm."""
    if effects.coupling_norm == 0 or spec.cells == 1:
        return None
    draws = complex_normal(rng, spec.layers, spec.cells, spec.cells)
    matrix = (draws + draws.transpose(0, 2, 1)) / np.sqrt(2)
    if effects.coupling == "near":
        cells_m = spec.positions_m()[0]
        phase = wavenumber * np.linalg.norm(cells_m[:, None] - cells_m, axis=-1)
        np.fill_diagonal(phase, 1.0)
        # Along the board's plane the far field vanishes, which leaves the induction term.
        kernel = np.exp(-1j * phase) / phase**2 * (1 - np.eye(spec.cells))
        turn = np.exp(2j * np.pi * rng.random((spec.layers, 1, 1)))
        matrix = turn * kernel * (1 + effects.coupling_spread * matrix)
    return effects.coupling_norm * matrix / np.linalg.norm(matrix, 2, axis=(1, 2), keepdims=True)
