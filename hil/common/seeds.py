"""Named random streams, so that drawing more from one never shifts another."""

import hashlib

import numpy as np


def derive(seed: int, *names: object) -> int:
    """A 63-bit seed for the stream that `names` identify under `seed`."""
    digest = hashlib.sha256(repr((int(seed), *map(str, names))).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def stream(seed: int, *names: object) -> np.random.Generator:
    """The NumPy generator of that stream."""
    return np.random.default_rng(derive(seed, *names))


def complex_normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Circular Gaussian draws of unit power."""
    return rng.standard_normal((*shape, 2)).view(complex)[..., 0] * np.sqrt(0.5)
