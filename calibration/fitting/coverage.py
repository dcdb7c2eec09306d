"""What a set of probes can and cannot determine, in plain words."""

from dataclasses import dataclass

import numpy as np

from hil.calibration.measurements import Measurements
from hil.common.errors import InputError
from hil.common.layout import Layout

MIN_PATTERNS = 20


@dataclass(frozen=True)
class Coverage:
    """`groups` counts the sets of cells that the probes moved apart from one another."""

    groups: int
    complete: bool  # every control's own effect is determined
    notes: list[str]


def coverage(measurements: Measurements, rank: int, fitted_patterns: int) -> Coverage:
    """Judge probes whose cell responses span `rank` dimensions over `fitted_patterns`."""
    specs = measurements.layout.surfaces
    codes = np.hstack([spec.to_controls(measurements.codes[name]) for name, spec in specs.items()])
    word = unit_name(measurements.layout)
    cells = codes.shape[1]
    moving = codes[:, (codes != codes[0]).any(axis=0)]
    groups = len({column.tobytes() for column in moving.T})
    stacked = any(spec.layers > 1 for spec in measurements.layout.surfaces.values())
    notes = []
    if still := cells - moving.shape[1]:
        notes.append(f"{still} of the {cells} {word} never change, so their effect is unknown.")
    if groups < moving.shape[1]:
        notes.append(
            f"The {word} change only in {groups} groups, such as whole columns. The twin knows "
            "each group's joint effect, not a cell's: trust it only on patterns of that kind."
        )
    if rank < groups and fitted_patterns > rank + 1:
        notes.append(
            f"The patterns span only {rank} of {groups} independent directions, so the twin cannot "
            "predict a pattern that is not a combination of them."
        )
    elif rank < groups and not stacked:
        enough = groups * 4 if measurements.phase == "power" else 3 * groups // 2
        notes.append(
            f"{fitted_patterns} fitted patterns cannot determine {groups} {word}: about "
            f"{1 - rank / groups:.0%} of their effect is unknown. Take at least {enough}."
        )
    for name, spec in measurements.layout.surfaces.items():
        if (seen := len(np.unique(measurements.codes[name]))) < spec.levels:
            notes.append(f"{name} took {seen} of its {spec.levels} codes; the others are assumed.")
    if measurements.phase == "power":
        notes.append("Fitted to power alone: the twin predicts magnitudes, and not phases.")
    elif measurements.phase != "known":
        notes.append(f"The phase was unknown {measurements.phase}, and is so in the twin.")
    return Coverage(groups, not still and groups == cells and (stacked or rank >= cells), notes)


def unit_name(layout: Layout) -> str:
    """What a message calls the things that a pattern sets."""
    return (
        "controls" if any(spec.tied is not None for spec in layout.surfaces.values()) else "cells"
    )


def is_flat(layout: Layout) -> bool:
    """Whether every wave meets one layer at most, so that an affine model can be near the truth."""
    specs = layout.surfaces.values()
    return all(spec.layers == 1 for spec in specs) and len(layout.routes) == len(specs)


def moving_axes(measurements: Measurements) -> list[str]:
    """The axes of `at` along which the probes' positions differ."""
    return [axis for axis, values in measurements.at.items() if len(np.unique(values)) > 1]


def require_enough(measurements: Measurements) -> None:
    """Refuse probes that can determine nothing."""
    if measurements.patterns < MIN_PATTERNS:
        raise InputError(
            f"{measurements.patterns} distinct patterns cannot both fit a twin and score it; "
            f"take at least {MIN_PATTERNS}, and best a few times the number of cells"
        )
    if (measurements.response == measurements.response[0]).all():
        raise InputError("the response is the same for every pattern, so there is nothing to fit")
