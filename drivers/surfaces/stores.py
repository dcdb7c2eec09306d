"""What is asked of a board that keeps a codebook and applies a pattern by its number."""

from typing import Protocol, runtime_checkable

import numpy as np

from hil.drivers.contracts import Surface


@runtime_checkable
class Stores(Protocol):
    """A surface that is quicker, or refuses sooner, if it is told of its patterns in advance."""

    def store(self, patterns: np.ndarray) -> None:
        """Prepare the open board to show any of `patterns` `[n, layers, rows, cols]`.

        The cells stay as they are. Afterwards `write` takes codes as usual, and sends only the
        number of a stored pattern.

        Raises:
            InputError: The board cannot show one of the patterns. The message says which.
        """


@runtime_checkable
class HasFixedPatterns(Protocol):
    """A surface that shows only the patterns of its firmware, so it cannot be probed at random."""

    fixed_patterns: np.ndarray  # uint8 `[n, layers, rows, cols]`


def fixed_patterns_of(device: object) -> np.ndarray | None:
    """The only patterns `[n, layers, rows, cols]` that a device shows, or None if it is free."""
    return device.fixed_patterns if isinstance(device, HasFixedPatterns) else None


def showable_patterns(surface: Surface, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` random patterns `[count, layers, rows, cols]` that `surface` can show."""
    if not isinstance(surface, HasFixedPatterns):
        return surface.spec.random_codes(count, rng)
    return surface.fixed_patterns[np.resize(rng.permutation(len(surface.fixed_patterns)), count)]
