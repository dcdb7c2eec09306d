"""Two patterns whose reflections cancel: how a surface that cannot be removed is taken out."""

import numpy as np

from drivers.layout import Codes, Layout
from drivers.seeds import stream
from drivers.specs import SurfaceSpec


def last_layers(layout: Layout) -> list[str]:
    """The surfaces whose last layers face the receiver. The response is about linear in those."""
    return [name for name in layout.surfaces if name in {route[-1] for route in layout.routes}]


def opposite_codes(spec: SurfaceSpec) -> np.ndarray:
    """The two codes whose responses differ most for their sum."""
    table = np.array(spec.table)
    merit = np.abs(table[:, None] - table) - np.abs(table[:, None] + table)
    np.fill_diagonal(merit, -np.inf)
    return np.array(np.unravel_index(merit.round(6).argmax(), merit.shape), np.uint8)


def with_signs(layout: Layout, flips: np.ndarray) -> Codes:
    """Patterns in which the last layers' cells follow `flips` `[n, cells]`, between two codes.

    All else is one fixed, scattered pattern, so that no mirror image stands out.
    """
    rng = stream(0, "opposites")
    codes = {n: c.repeat(len(flips), 0) for n, c in layout.random_codes(1, rng).items()}
    for name in last_layers(layout):
        spec = layout.surfaces[name]
        own, flips = flips[:, : spec.cells], flips[:, spec.cells :]
        chosen = opposite_codes(spec)[own ^ rng.integers(2, size=spec.cells)]
        codes[name][:, -1] = chosen.reshape(-1, spec.rows, spec.cols)
    return codes


def last_cells(layout: Layout) -> int:
    """The cells of those last layers."""
    return sum(layout.surfaces[name].cells for name in last_layers(layout))


def opposite_patterns(layout: Layout) -> Codes:
    """A batch of two. Their mean response is the direct path, and what the cells' errors leave."""
    return with_signs(layout, np.arange(2)[:, None].repeat(last_cells(layout), 1))
