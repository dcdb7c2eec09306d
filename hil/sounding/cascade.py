"""Patterns that take a channel apart: into its direct path, and the term that each cell adds.

Passive probes cannot tell the link into a cell from the link out of it. They give the cascade:
what each cell of the last layers adds at unit response, and the direct path with all that is fixed.
Cells that are tied cannot be told apart, so they count as one cell here.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Codes, Layout
from hil.common.seeds import stream
from hil.sounding.designs import hadamard_rows

CHECKS = 4  # further patterns, kept out of an estimate to give its error
MAX_CELLS = 4096
MAX_PROBES = 2**14
_WEAKEST = 0.1  # of the best-probed direction; weaker ones would only amplify noise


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
        own, flips = np.hsplit(flips, [spec.layer_controls])
        chosen = opposite_codes(spec)[own ^ rng.integers(2, size=spec.layer_controls)]
        codes[name][:, -1] = chosen[:, spec.controls[0]]
    return codes


def last_cells(layout: Layout) -> int:
    """The cells of those last layers. Tied cells count as one."""
    return sum(layout.surfaces[name].layer_controls for name in last_layers(layout))


def last_controls(spec: SurfaceSpec) -> np.ndarray:
    """One cell of each control of the last layer `[controls]`, counted row by row within it."""
    return spec.first_cells[: spec.layer_controls]


def opposite_patterns(layout: Layout) -> Codes:
    """A batch of two. Their mean response is the direct path, and what the cells' errors leave."""
    return with_signs(layout, np.arange(2)[:, None].repeat(last_cells(layout), 1))


@dataclass(frozen=True)
class CascadeProbes:
    """`solver` times the responses to the first `probes` of `codes` gives the terms.

    The first term is the direct path. `drive` times the terms gives the response to every pattern.
    """

    codes: Codes
    drive: np.ndarray  # [patterns, terms]
    solver: np.ndarray  # [terms, probes]

    @classmethod
    def of(cls, layout: Layout, probes: int | None = None) -> "CascadeProbes":
        """Hadamard rows, so that every cell's term gains from every probe: by default one set."""
        cells, rng = last_cells(layout), stream(0, "cascade")
        probes = probes or 1 << cells.bit_length()
        if cells > MAX_CELLS or not 2 <= probes <= MAX_PROBES:
            raise InputError(
                f"a cascade has at most {MAX_CELLS:,} cells and 2 to {MAX_PROBES:,} probes, "
                f"not {cells:,} and {probes:,}"
            )
        rows = itertools.islice(hadamard_rows(np.full(cells, 2), rng), probes)
        codes = with_signs(layout, np.vstack([*rows, rng.integers(2, size=(CHECKS, cells))]))
        specs = {name: layout.surfaces[name] for name in last_layers(layout)}
        responses = np.hstack(
            [
                np.array(spec.table)[spec.to_controls(codes[name])[:, -spec.layer_controls :]]
                for name, spec in specs.items()
            ]
        )
        # About the mean, so that a table with a strong fixed part hides no cell.
        mean = responses[:probes].mean(0)
        terms = np.linalg.pinv(responses[:probes] - mean, rtol=_WEAKEST)
        drive = np.hstack([np.ones((len(responses), 1)), responses])
        return cls(codes, drive, np.vstack([1 / probes - mean @ terms, terms]))

    @classmethod
    def of_direct_path(cls, layout: Layout) -> "CascadeProbes":
        """Two opposite patterns, with no checks."""
        return cls(opposite_patterns(layout), np.ones((2, 1)), np.full((1, 2), 0.5))

    @property
    def probes(self) -> int:
        return self.solver.shape[1]

    @property
    def complete(self) -> bool:
        """Whether the probes fix every term."""
        resolved = np.einsum("tp,pt->", self.solver, self.drive[: self.probes]).real
        return bool(resolved > len(self.solver) - 0.5)
