"""The candidate models, and the stages of descent that fit each."""

from dataclasses import dataclass, replace
from typing import Literal

from calibration.fitting.descent import CELLS, COUPLING, EVERYTHING, GEOMETRY, LINKS, TABLE, Stage
from calibration.models.coupling import MAX_CELLS, Coupling
from drivers.layout import Layout

ModelName = Literal[
    "auto", "affine", "affine by state", "uncoupled", "offset coupling", "dense coupling"
]

MAX_FIELDS = 256  # tones times transmit ports; beyond this only the affine models are tried
_FIELDS_A_STEP = 192


@dataclass(frozen=True)
class Recipe:
    """A network model: its `stages` on one tone, and the `finish` that every later pass scales."""

    coupling: Coupling
    stages: tuple[Stage, ...]
    finish: Stage


def recipes(layout: Layout, values: int, groups: int) -> dict[str, Recipe]:
    """The network models worth trying, simplest first.

    `values` is the number measured on one tone, and `groups` that of independently moved cells.
    """
    specs = layout.surfaces.values()
    stacked = any(spec.layers > 1 for spec in specs)
    largest = max(spec.cells for spec in specs)
    table = TABLE if any(spec.levels > 2 for spec in specs) else frozenset[str]()
    plain = LINKS | GEOMETRY | CELLS | table
    # With every parameter free from the start, the cells soak up what the links have yet to find.
    opening = (Stage(LINKS | GEOMETRY | table, 120, rate=3 if stacked else 1, end=0.3),)
    found = {}
    if stacked or table:
        found["uncoupled"] = Recipe(
            "none", (*opening, Stage(plain, 200)), Stage(plain, 200, rate=0.3)
        )
    if largest <= MAX_CELLS["offset"]:
        first = Stage(plain | COUPLING, 200, 1, end=0.5)
        if not stacked:
            first = replace(first, free=COUPLING | table | {"direct", "out"})
        last = Stage(EVERYTHING | table, 400 if stacked else 700, 2, rate=0.7 if stacked else 1)
        stages = (*(opening if stacked or table else ()), first, last)
        found["offset coupling"] = Recipe("offset", stages, replace(last, steps=300, rate=0.35))
    if not stacked and largest <= MAX_CELLS["dense"] and values >= groups**2 / 2:
        # A dense matrix's diagonal already stands for a two-state cell's own error.
        free = LINKS | COUPLING | (CELLS | table if table else frozenset())
        stages = (Stage(free, 300, 2, end=0.5), Stage(free, 700, 5, rate=0.5, end=0.05))
        found["dense coupling"] = Recipe("dense", stages, Stage(free, 700, 8, rate=0.1))
    return found


def batch_size(layout: Layout) -> int:
    """Probes a step: enough fields to keep the matrix products efficient."""
    return min(128, max(16, _FIELDS_A_STEP // (layout.tones * layout.tx)))
