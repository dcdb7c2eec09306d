"""The candidate models, and the stages of descent that fit each."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BeforeValidator

from hil.calibration.fitting.descent import (
    CELLS,
    COUPLING,
    EVERYTHING,
    GEOMETRY,
    LINKS,
    TABLE,
    Stage,
)
from hil.calibration.models import MODELS, Network
from hil.calibration.models.coupling import MAX_CELLS, Coupling
from hil.common import plugins
from hil.common.errors import unknown
from hil.common.layout import Layout

BUILT_IN = ("auto", "affine", "affine by state", "uncoupled", "offset coupling", "dense coupling")


def checked_model(model: object) -> str:
    """The name of a built-in model, of an installed one, or of a lab's own "module:Class"."""
    name = plugins.name_of(model) if isinstance(model, type) else str(model)
    if plugins.is_own(name):
        return plugins.checked_name(name)
    # The network family is fitted only through the recipes below.
    if name.lower() not in (known := {*BUILT_IN, *MODELS} - {Network.family}):
        raise unknown("model", name, known)
    return name.lower()


ModelName = Annotated[str, BeforeValidator(checked_model)]

MAX_FIELDS = 256  # tones times transmit ports; beyond this only the affine models are tried
_FIELDS_A_STEP = 192


@dataclass(frozen=True)
class Recipe:
    """How to fit one network model on one tone.

    The model must beat the affine fit after its `trial`, or its `stages` are not spent. `finish`
    is the stage for a model that is nearly right.
    """

    coupling: Coupling
    trial: tuple[Stage, ...]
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
    plain, everything = LINKS | GEOMETRY | CELLS | table, EVERYTHING | table
    # With every parameter free from the start, the cells soak up what the links have yet to find.
    opening: tuple[Stage, ...] = (
        Stage(LINKS | GEOMETRY | table, 100, rate=2 if stacked else 1, end=0.3),
    )
    found = {}
    if stacked or table:
        stages = (*opening, Stage(plain, 200))
        found["uncoupled"] = Recipe("none", stages, (), Stage(plain, 200, rate=0.3))
    else:
        opening = ()
    if largest > MAX_CELLS["offset"]:
        return found
    finish = Stage(everything, 300, 2, rate=0.35)
    if stacked:
        stages = (*opening, Stage(plain | COUPLING, 200, 1, end=0.5))
        found["offset coupling"] = Recipe(
            "offset", (), (*stages, Stage(everything, 400, 2, 0.7)), finish
        )
        return found
    # One layer's links are known only as a product, so their split is searched for at length.
    links = frozenset({"into", "out", "edge_error"})
    split = Stage(LINKS | COUPLING | links | table, 700, 1, end=0.2, bold=links)
    first = Stage(
        COUPLING | table | {"direct", "out"} | (CELLS if table else set()), 200, 1, end=0.1
    )
    stages = (split, Stage(everything, 1000, 2))
    found["offset coupling"] = Recipe(
        "offset", (*opening, first), stages, replace(finish, rate=0.7)
    )
    if largest <= MAX_CELLS["dense"] and values >= groups**2 / 2:
        # A dense matrix's diagonal already stands for a two-state cell's own error.
        free = LINKS | COUPLING | (CELLS | table if table else frozenset())
        found["dense coupling"] = Recipe(
            "dense",
            (*opening, Stage(free, 300, 2, end=0.1)),
            (Stage(free, 700, 5, rate=0.5, end=0.05),),
            Stage(free, 700, 8, rate=0.1),
        )
    return found


def batch_size(layout: Layout) -> int:
    """Probes a step: enough fields to keep the matrix products efficient."""
    return min(128, max(16, _FIELDS_A_STEP // (layout.tones * layout.tx)))
