"""Designing beams on a twin over positions."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from hil.calibration.positions.field import Field
from hil.calibration.positions.geometry import AXES
from hil.calibration.positions.model import OverPositions
from hil.calibration.twin import Twin
from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.progress import log

_PHASES = np.exp(2j * np.pi * np.arange(64) / 64)


def design_beams(
    twin: Twin,
    at: Mapping[str, ArrayLike],
    *,
    surface: SurfaceSpec | None = None,
    among: np.ndarray | None = None,
) -> np.ndarray:
    """The pattern that gives the most power at each position, according to the twin.

    Every control takes the code that adds most along one common phase, and the phase with the
    strongest prediction wins. Tied cells stay tied.

    Args:
        twin: A twin over positions.
        at: `[n]` angles in degrees under "azimuth_deg" and, if it varied, "elevation_deg". They
            are the log's own numbers.
        surface: The board that the beams are for, if it has ties that the log did not state.
        among: The only patterns `[m, 1, rows, cols]` that the board can show, if it stores them.

    Returns:
        Integer codes `[n, 1, rows, cols]`, in the log's own cell order.

    Raises:
        InputError: The twin was fitted at one position, or is of another surface, or an angle
            puts an antenna behind the surface.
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
    positions, spec, scene = model.checked_positions(at), surface or model.spec, model.scene
    if (spec.shape, spec.levels) != (model.spec.shape, model.spec.levels):
        raise InputError(
            f"the twin is of {model.spec.rows}x{model.spec.cols} cells with {model.spec.levels} "
            f"codes, but the surface is {'x'.join(map(str, spec.shape))} with {spec.levels}"
        )
    _check_angles(twin, model, positions)
    beams = np.empty((len(positions), *spec.shape), np.uint8)
    for beam, position in zip(beams, positions[:, None], strict=True):
        field = Field(scene, position, np.empty((0, spec.cells), np.uint8), model.weights)
        patterns = _aligned(field, spec) if among is None else among
        levels = np.abs(model.table(patterns.reshape(len(patterns), -1), position))
        beam[:] = patterns[levels.argmax()]
    return beams


def _aligned(field: Field, spec: SurfaceSpec) -> np.ndarray:
    """For each common phase, the pattern that adds most along it: `[phases, 1, rows, cols]`."""
    added = np.zeros((spec.control_count, spec.levels), complex)
    controls = spec.controls.ravel()[field.scene.numbers.ravel()]
    np.add.at(added, controls, field.paths.T * field.responses)
    return spec.to_cells(np.array([(added * turn).real.argmax(1) for turn in _PHASES], np.uint8))


def _check_angles(twin: Twin, model: OverPositions, positions: np.ndarray) -> None:
    facts = twin.scores.positions
    zeros = " and ".join(f"{a} {z:.0f}" for a, z in facts["geometry"]["zero_deg"].items())
    if (behind := (model.scene.bearings(positions)[..., 0] <= 0).any(0)).any():
        raise InputError(
            "at azimuth {:g} and elevation {:g}, an antenna is behind the surface. ".format(
                *positions[behind][0]
            )
            + f"A twin takes its log's own angles, in which broadside is at {zeros}"
        )
    for axis, angles in zip(AXES, positions.T, strict=True):
        low, high = facts["range_deg"].get(axis, (0.0, 0.0))
        if angles.min() < low - 0.01 or angles.max() > high + 0.01:
            log.warning(
                "The twin was measured over %s %g to %g, and is extrapolated beyond that. "
                "Broadside is at %s.",
                axis,
                low,
                high,
                zeros,
            )
