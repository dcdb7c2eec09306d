"""A log over positions, as a table with a row for each position and a column for each pattern."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from hil.calibration.measurements import Measurements
from hil.calibration.positions.geometry import AXES, MOVERS
from hil.common.errors import InputError

MIN_PATTERNS = 10
MAX_TABLE = 2**21  # positions times patterns
SAME_DECIMALS = 3  # angles in degrees that agree to this many decimals are one position
_MIN_PATTERNS_A_POSITION = 5


def positions_of(at: Mapping[str, ArrayLike]) -> np.ndarray:
    """`[n, 2]`: the azimuth and the elevation in degrees. One that `at` lacks is 0."""
    angles = np.broadcast_arrays(*(np.asarray(at.get(axis, 0.0), float) for axis in AXES))
    return np.stack(angles, axis=-1).round(SAME_DECIMALS) + 0.0  # which turns -0.0 into 0.0


def numbered_positions(measurements: Measurements) -> tuple[np.ndarray, np.ndarray]:
    """The distinct positions `[positions, 2]`, and each probe's number among them `[n]`."""
    positions, numbers = np.unique(positions_of(measurements.at), axis=0, return_inverse=True)
    return positions, numbers.ravel()


def require_sweep(measurements: Measurements) -> None:
    """Refuse probes to which no twin over positions can be fitted."""
    layout, at = measurements.layout, measurements.at
    if measurements.provenance.get("moving") not in MOVERS:
        raise InputError(
            "the position varies: say what moved, with --moving surface, receiver or transmitter"
        )
    if unknown := sorted(set(at) - set(AXES)):
        raise InputError(f"a twin can vary with {' and '.join(AXES)}, but not with {unknown[0]}")
    for axis, angles in at.items():
        if np.shape(angles) != (len(measurements),) or not np.isfinite(angles).all():
            raise InputError(f"{axis} must hold one finite angle for each probe")
    if sum(spec.layers for spec in layout.surfaces.values()) > 1:
        raise InputError("a twin over positions describes one surface of one layer")
    if layout.rx * layout.tx > 1:
        raise InputError(
            f"a twin over positions describes one pair of antennas, not {layout.rx} receive and "
            f"{layout.tx} transmit ports"
        )
    if measurements.patterns < MIN_PATTERNS:
        raise InputError(
            f"{measurements.patterns} distinct patterns cannot both fit a twin over positions and "
            f"score it; take at least {MIN_PATTERNS}, and best a few dozen"
        )
    positions, numbers = numbered_positions(measurements)
    pairs = len(np.unique(numbers * measurements.patterns + measurements.pattern))
    if pairs < _MIN_PATTERNS_A_POSITION * len(positions):
        raise InputError(
            f"each position has {pairs / len(positions):.1f} patterns on average, and a twin over "
            f"positions needs {_MIN_PATTERNS_A_POSITION}. If the angles were read back from the "
            "turntable, round them to its step"
        )
    if len(positions) * measurements.patterns > MAX_TABLE:
        raise InputError(
            f"{len(positions):,} positions times {measurements.patterns:,} patterns pass the limit "
            f"of {MAX_TABLE:,}"
        )
    if (np.abs(measurements.response) == np.abs(measurements.response[0])).all():
        raise InputError("the response is the same for every pattern, so there is nothing to fit")


@dataclass(frozen=True)
class Sweep:
    """The mean reading of each pattern at each position.

    Attributes:
        positions: `[positions, 2]`, in degrees.
        codes: `[patterns, cells]`.
        values: `[positions, patterns]`: complex, or real magnitudes if the phase is not known.
        seen: Boolean, of the same shape: which were measured.
        knee: The magnitude above which errors count in proportion, and below which absolutely.
    """

    positions: np.ndarray
    codes: np.ndarray
    values: np.ndarray
    seen: np.ndarray
    knee: float = 1.0

    @classmethod
    def of(cls, measurements: Measurements) -> "Sweep":
        """The table of probes that hold one value each."""
        positions, numbers = numbered_positions(measurements)
        where, shape = (numbers, measurements.pattern), (len(positions), measurements.patterns)
        response, has_phase = measurements.response.ravel(), measurements.phase == "known"
        counts, sums = np.zeros(shape), np.zeros(shape, complex if has_phase else float)
        np.add.at(counts, where, 1)
        np.add.at(sums, where, response if has_phase else np.abs(response).astype(float) ** 2)
        means = sums / counts.clip(1)
        (codes,) = measurements.codes.values()
        first = np.unique(measurements.pattern, return_index=True)[1]
        flat = codes[first].reshape(len(first), -1)
        return cls(positions, flat, means if has_phase else np.sqrt(means), counts > 0)

    @property
    def has_phase(self) -> bool:
        return np.iscomplexobj(self.values)

    def patterns(self, chosen: np.ndarray) -> "Sweep":
        """Some of the columns."""
        values, seen = self.values[:, chosen], self.seen[:, chosen]
        return replace(self, codes=self.codes[chosen], values=values, seen=seen)

    def rows(self, chosen: np.ndarray) -> "Sweep":
        """Some of the positions."""
        values, seen = self.values[chosen], self.seen[chosen]
        return replace(self, positions=self.positions[chosen], values=values, seen=seen)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Each position's mean `[positions, 1]` of `values` over the patterns measured there."""
        return (values * self.seen).sum(1, keepdims=True) / self.seen.sum(1, keepdims=True).clip(1)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """`values` less that mean, and 0 where nothing was measured."""
        return (values - self.mean(values)) * self.seen

    def spread(self) -> np.ndarray:
        """The rms `[positions]` by which the patterns move the reading."""
        return np.sqrt(self.mean(np.abs(self.centred(self.values)) ** 2))[:, 0]

    def telling(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The numbers of up to `count` positions, drawn by how much the patterns matter there."""
        keys = rng.exponential(size=len(self.positions)) / (self.spread() + 1e-30)
        return np.sort(np.argsort(keys)[:count])
