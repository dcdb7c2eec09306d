"""Power logs as labs take them, from a board whose truth is a closed form."""

from dataclasses import dataclass

import numpy as np

from hil.calibration import Measurements
from hil.common.cells import ideal_table
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Layout
from hil.common.seeds import complex_normal, stream

_LEVEL = 10 ** (-69 / 20)  # of the static path, in the square root of milliwatts


@dataclass(frozen=True)
class Board:
    """An exactly affine one-bit board, read by a meter with noise in dB and a floor."""

    static: complex
    weights: np.ndarray  # `[rows, cols]`
    noise_db: float = 0.02
    floor_dbm: float = -130.0

    @classmethod
    def drawn(cls, seed: int, side: int = 16, static: float = 1.0, **meter: float) -> "Board":
        """A slanted wave and some scatter. The static path is `static` times the cells' reach."""
        rng = stream(seed, "board")
        slopes = rng.uniform(-1.5, 1.5, (2, 1, 1))
        phase = (slopes * np.indices((side, side))).sum(0) + rng.uniform(0, 2 * np.pi)
        weights = np.exp(1j * phase) + 0.3 * complex_normal(rng, side, side)
        return cls(static * _LEVEL, weights * _LEVEL / np.abs(weights.real).sum(), **meter)

    def field(self, codes: np.ndarray) -> np.ndarray:
        """The true response `[...]` to `codes` `[..., 1, rows, cols]`."""
        return self.static + ((1 - 2.0 * codes) * self.weights).sum((-3, -2, -1))

    def true_dbm(self, codes: np.ndarray) -> np.ndarray:
        """The power without noise."""
        return 20 * np.log10(np.abs(self.field(codes)))

    def read_dbm(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One reading of each pattern."""
        field = self.field(codes)
        floor = complex_normal(rng, field.size).reshape(field.shape) * 10 ** (self.floor_dbm / 20)
        return 20 * np.log10(np.abs(field + floor)) + rng.normal(0, self.noise_db, field.shape)

    def log(self, codes: np.ndarray, power_dbm: np.ndarray) -> Measurements:
        """Readings as `fit` takes them."""
        rows, cols = self.weights.shape
        spec = SurfaceSpec(rows=rows, cols=cols, table=ideal_table(1), pitch_m=(0.027, 0.027))
        layout = Layout(frequency_hz=5.5e9, tx=1, rx=1, surfaces={"surface": spec})
        amplitude = 10 ** (np.reshape(power_dbm, (-1, 1, 1, 1)) / 20)
        return Measurements(layout, {"surface": codes}, amplitude, "power")


def search_log(board: Board, seed: int) -> Measurements:
    """Two greedy passes over the cells from one random pattern: into a null, and then up."""
    rng = stream(seed, "search")
    start = rng.integers(2, size=(1, *board.weights.shape), dtype=np.uint8)
    patterns, levels = [], []
    for sign in (-1, 1):
        kept, best = start, -np.inf
        for cell in (None, *range(start.size)):
            tried = kept.copy()
            if cell is not None:
                tried.flat[cell] ^= 1
            patterns.append(tried)
            levels.append(float(board.read_dbm(tried, rng)))
            if sign * levels[-1] > best:
                kept, best = tried, sign * levels[-1]
    return board.log(np.array(patterns), np.array(levels))


def random_log(
    board: Board, rows: int, seed: int, by_column: bool = False, glitches: float = 0.0
) -> Measurements:
    """Random patterns, or random columns. A share `glitches` of the readings is 10 dB out."""
    rng, (height, width) = stream(seed, "random log"), board.weights.shape
    codes = rng.integers(2, size=(rows, 1, 1 if by_column else height, width), dtype=np.uint8)
    codes = np.broadcast_to(codes, (rows, 1, height, width)).copy()
    wrong_db = (rng.random(rows) < glitches) * rng.choice([-10, 10], rows)
    return board.log(codes, board.read_dbm(codes, rng) + wrong_db)
