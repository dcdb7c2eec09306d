"""The field at the receiver. Given the scene, it is close to linear in every weight."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from hil.calibration.positions.geometry import Scene
from hil.common.geometry import SurfaceSpec

_MAX_MODES = 7
_MAX_CELL_WEIGHTS = 1024
# The distances, in rows and columns, over which cells couple.
NEIGHBOURS = [(down, across) for down in range(5) for across in range(5 - down)][1:]


def state_modes(spec: SurfaceSpec) -> np.ndarray:
    """Functions of a code `[levels, modes]`, of zero mean and unit rms. The first is the table."""
    return _modes(spec.table)


@lru_cache(maxsize=8)
def _modes(table: tuple[complex, ...]) -> np.ndarray:
    count = min(len(table) - 1, _MAX_MODES)
    smooth = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(table)), count - 1)
    modes, sizes = np.linalg.qr(np.column_stack([smooth[:, 0], table, smooth[:, 1:]]))
    modes[:, 1] *= np.exp(1j * np.angle(sizes[1, 1]))
    return (modes[:, 1:] * np.sqrt(len(table))).astype(np.complex64)


def weight_sizes(spec: SurfaceSpec) -> dict[str, int]:
    """How many complex weights each part of the field has."""
    modes = min(spec.levels - 1, _MAX_MODES)
    return {
        "states": modes,  # what all cells do for each code
        "board": 1,  # the reflection that no code changes
        "leakage": 1,
        "coupling": len(NEIGHBOURS),
        "cells": spec.cells * min(modes, _MAX_CELL_WEIGHTS // spec.cells),  # each cell's own error
    }


@dataclass(frozen=True)
class Field:
    """The field of `codes` `[patterns, cells]`, in the log's order, at `positions` `[n, 2]`."""

    scene: Scene
    positions: np.ndarray
    codes: np.ndarray
    weights: dict[str, np.ndarray]

    @cached_property
    def _links(self) -> tuple[np.ndarray, np.ndarray]:
        return self.scene.links(self.positions)

    @cached_property
    def paths(self) -> np.ndarray:
        """From one antenna to the other by way of each cell, `[n, cells]`."""
        first, second = self._links
        return (first * second).reshape(len(first), -1) / self.scene.spec.cells

    @cached_property
    def _placed(self) -> np.ndarray:
        return self.codes[:, self.scene.numbers.ravel()]

    @cached_property
    def responses(self) -> np.ndarray:
        """What each cell does for each code, `[cells, levels]`, with the board's reflection."""
        spec, modes, weights = self.scene.spec, state_modes(self.scene.spec), self.weights
        own = weights["cells"].reshape(spec.cells, len(weights["cells"]) // spec.cells)
        return weights["board"] + modes @ weights["states"] + own @ modes[:, : own.shape[1]].T

    @cached_property
    def _cells(self) -> np.ndarray:
        return self.responses[np.arange(self.scene.spec.cells), self._placed].astype(np.complex64)

    def total(self) -> np.ndarray:
        """The whole field, `[n, patterns]`."""
        field, weights = self.paths @ self._cells.T, self.weights
        field += weights["leakage"] * self.scene.leak(self.positions)[:, None]
        if weights["coupling"].any():
            field += self._coupled @ weights["coupling"].astype(np.complex64)
        return field

    def terms(self, part: str, rows: slice = slice(None)) -> np.ndarray:
        """The field of each weight of `part` at some positions, `[n, patterns or 1, weights]`."""
        paths, spec = self.paths[rows], self.scene.spec
        if part == "board":
            return paths.sum(1)[:, None, None]
        if part == "leakage":
            return self.scene.leak(self.positions[rows])[:, None, None]
        if part == "coupling":
            return self._coupled[rows]
        modes = state_modes(spec)[self._placed]
        if part == "states":
            return np.tensordot(paths, modes, (1, 1))
        own = modes[..., : weight_sizes(spec)["cells"] // spec.cells]
        return (paths[:, None, :, None] * own).reshape(len(paths), len(modes), -1)

    @cached_property
    def _coupled(self) -> np.ndarray:
        """Waves that enter at one cell and leave at a neighbour, `[n, patterns, neighbours]`."""
        first, second = self._links
        rows, cols = first.shape[1:]
        table, gain = np.array(self.scene.spec.table), self.weights["states"][0] or 1.0
        states = (self._cells - self.weights["board"]) / gain + table.mean() / table.std()
        states = states.astype(np.complex64).reshape(-1, rows, cols)
        coupled = np.zeros((len(first), len(states), len(NEIGHBOURS)), np.complex64)
        for index, (down, across) in enumerate(NEIGHBOURS):
            if down >= rows or across >= cols:
                continue
            upper, lower = slice(rows - down), slice(down, None)
            left, right = slice(cols - across), slice(across, None)
            for start, end in [(left, right), (right, left)][: 2 if down and across else 1]:
                one, other = (..., upper, start), (..., lower, end)
                both_ways = first[one] * second[other] + first[other] * second[one]
                pairs = (states[one] * states[other]).reshape(len(states), -1)
                coupled[..., index] += both_ways.reshape(len(first), -1) @ pairs.T
        return coupled / (rows * cols)
