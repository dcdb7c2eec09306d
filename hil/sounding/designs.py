"""Which patterns to probe with."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from calibration.fitting.data import Part, parts
from drivers.errors import InputError
from drivers.layout import Codes, Layout
from drivers.seeds import stream

Design = Literal["random", "orthogonal"]

MAX_CODES = 2**30  # probes times cells


def design(layout: Layout, probes: int, kind: Design, seed: int) -> Codes:
    """`probes` distinct patterns.

    An orthogonal design puts Hadamard rows wherever the fit will train, and leaves the held-out
    patterns random, so that holding them out costs it no rank.
    """
    specs = layout.surfaces.values()
    sizes = [spec.layers * spec.cells for spec in specs]
    if probes * sum(sizes) > MAX_CODES:
        raise InputError(f"{probes} probes of {sum(sizes)} cells pass the limit of 2^30 codes")
    levels = np.repeat([spec.levels for spec in specs], sizes).astype(np.uint16)
    if np.log2(levels).sum() < np.log2(probes):
        raise InputError(f"these surfaces have fewer than {probes} distinct patterns")
    rng = stream(seed, "design")
    flat = np.empty((probes, len(levels)), np.uint8)
    rows = _hadamard_rows(levels, rng)
    seen: set[bytes] = set()
    for index, part in enumerate(parts(probes)):
        orthogonal = kind == "orthogonal" and part == Part.TRAIN
        flat[index] = next(rows) if orthogonal else rng.integers(levels)
        while flat[index].tobytes() in seen:
            flat[index] = rng.integers(levels)
        seen.add(flat[index].tobytes())
    pieces = np.split(flat, np.cumsum(sizes)[:-1], axis=1)
    return {
        name: piece.reshape(probes, *spec.shape)
        for (name, spec), piece in zip(layout.surfaces.items(), pieces, strict=True)
    }


def _hadamard_rows(levels: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Endless blocks in which each cell flips between two opposite codes by its own column.

    Each block draws new columns and codes, so coupling does not alias onto the same cells twice.
    """
    size = 1 << len(levels).bit_length()
    while True:
        columns = 1 + rng.permutation(size - 1)[: len(levels)]
        base = rng.integers(levels)
        for row in rng.permutation(size):
            yield (base + np.bitwise_count(row & columns) % 2 * (levels // 2)) % levels
