"""Which patterns to probe with."""

import math
from collections.abc import Iterator
from hashlib import blake2b
from typing import Literal

import numpy as np

from hil.calibration.fitting.data import Part, parts
from hil.calibration.fitting.selection import MAX_AFFINE_VALUES
from hil.common.errors import InputError
from hil.common.layout import Codes, Layout
from hil.common.seeds import stream

Design = Literal["random", "orthogonal"]

MAX_VALUES = 2**27  # probes times tones times port pairs
_TRAINED_SHARE = 0.8
_SPARE_PROBES = 64  # the repeats that sounding adds are trained on too


def design(layout: Layout, probes: int, kind: Design, seed: int) -> Codes:
    """`probes` distinct patterns, in which tied cells share their code.

    An orthogonal design puts Hadamard rows wherever the fit will train, and leaves the held-out
    patterns random, so that holding them out costs it no rank.
    """
    specs = layout.surfaces.values()
    sizes = [spec.control_count for spec in specs]
    _require_fittable(layout, probes, sum(spec.layers * spec.cells for spec in specs))
    levels = np.repeat([spec.levels for spec in specs], sizes).astype(np.uint16)
    if (most := distinct_patterns(layout, probes)) < probes:
        raise InputError(f"these surfaces have fewer than {probes} distinct patterns: only {most}")
    rng = stream(seed, "design")
    flat = np.empty((probes, len(levels)), np.uint8)
    rows = hadamard_rows(levels, rng)
    seen: set[bytes] = set()
    for index, part in enumerate(parts(probes)):
        orthogonal = kind == "orthogonal" and part == Part.TRAIN
        flat[index] = next(rows) if orthogonal else rng.integers(levels)
        while (digest := blake2b(flat[index].data, digest_size=8).digest()) in seen:
            flat[index] = rng.integers(levels)
        seen.add(digest)
    pieces = np.split(flat, np.cumsum(sizes)[:-1], axis=1)
    return {
        name: spec.to_cells(piece)
        for (name, spec), piece in zip(layout.surfaces.items(), pieces, strict=True)
    }


def distinct_patterns(layout: Layout, most: int) -> int:
    """How many different patterns the surfaces can show, or `most` if they can show more."""
    specs, enough = layout.surfaces.values(), most.bit_length()
    return min(most, math.prod(spec.levels ** min(spec.control_count, enough) for spec in specs))


def _require_fittable(layout: Layout, probes: int, cells: int) -> None:
    """Refuse now what would otherwise be refused only after hours on the bench."""
    values = math.prod(layout.shape)
    most = min(
        int(MAX_AFFINE_VALUES // cells / _TRAINED_SHARE) - _SPARE_PROBES, MAX_VALUES // values
    )
    if probes > most:
        raise InputError(
            f"{probes} probes of {cells} cells and {values} values each pass the limit of a fit, "
            f"which is {max(most, 0)} such probes; lower calibration.probes"
        )


def hadamard_rows(levels: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Endless blocks in which each control flips between two opposite codes by its own column.

    Each block draws new columns and codes, so coupling does not alias onto the same cells twice.
    """
    size = 1 << len(levels).bit_length()
    while True:
        columns = 1 + rng.permutation(size - 1)[: len(levels)]
        base = rng.integers(levels)
        for row in rng.permutation(size):
            yield (base + np.bitwise_count(row & columns) % 2 * (levels // 2)) % levels
