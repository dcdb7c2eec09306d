"""Designing beams on a twin over positions."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from hil.calibration.positions.field import Field
from hil.calibration.positions.model import OverPositions
from hil.calibration.twin import Twin
from hil.common.errors import InputError

_PHASES = np.exp(2j * np.pi * np.arange(64) / 64)


def design_beams(twin: Twin, at: Mapping[str, ArrayLike]) -> np.ndarray:
    """The pattern that gives the most power at each position, according to the twin.

    Every control takes the code that adds most along one common phase, and the phase with the
    strongest prediction wins. Tied cells stay tied.

    Args:
        twin: A twin over positions.
        at: `[n]` angles in degrees under "azimuth_deg" and, if it varied, "elevation_deg". They
            are the log's own numbers.

    Returns:
        Integer codes `[n, 1, rows, cols]`, in the log's own cell order.

    Raises:
        InputError: The twin was fitted at one position, or `at` does not suit it.
        RunError: The twin is not usable.

    Example:
        >>> beams = design_beams(load_twin("runs/chamber"), {"azimuth_deg": [60, 75, 90]})
    """
    if not isinstance(model := twin.model, OverPositions):
        raise InputError(
            "this twin was fitted at one position, so it knows no angles; fit one to a sweep "
            "over angle, with --moving"
        )
    twin.require_usable()
    positions, spec, scene = model.checked_positions(at), model.spec, model.scene
    controls = spec.controls.ravel()[scene.numbers.ravel()]
    beams = np.empty((len(positions), *spec.shape), np.uint8)
    for beam, position in zip(beams, positions[:, None], strict=True):
        field = Field(scene, position, np.empty((0, spec.cells), np.uint8), model.weights)
        added = np.zeros((spec.control_count, spec.levels), complex)
        np.add.at(added, controls, field.paths.T * field.responses)
        choices = np.array([(added * phase).real.argmax(1) for phase in _PHASES], np.uint8)
        patterns = spec.to_cells(choices)
        levels = np.abs(model.table(patterns.reshape(len(patterns), -1), position))
        beam[:] = patterns[levels.argmax()]
    return beams
