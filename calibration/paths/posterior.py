"""The posterior of a board's weights: one strong path, a few echoes, and a free rest.

A reading is `static + sum(weights * value)`, or its magnitude. A magnitude is linear in the weights
once its phase is known, and that phase comes from the posterior so far. Several Gibbs chains place
the echoes. All else is Gaussian, and is integrated out. The free rest takes over as far as the
readings demand, so a room of rich scatter ends as a ridge regression.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from hil.calibration.paths.magnitudes import Expected, equations
from hil.calibration.paths.strongest import Path
from hil.calibration.paths.waves import Aperture, Waves
from hil.common.seeds import complex_normal

_CHAINS = 12
# Prior variances, in shares of a cell's mean power.
_ECHOES = (0.12, 0.08, 0.05, 0.035, 0.025, 0.02, 0.015, 0.01)
_MAIN, _MAIN_SHAPE, _FREE = 2.0, 0.04, 0.1
# An echo is a plane wave on one side of the board, so it keeps only a part of the main chirp.
_ECHO_CHIRPS = (0.35, 0.75)
# First guesses of the noise: over a random pattern's power, and of a reading's gain and phase.
_NOISES = (0.02, 1e-4, 1e-4)
_PRIOR_READINGS = 1.5  # the weight of the first guesses
_DRIFT_RAD = 0.2  # over all the readings


@dataclass(frozen=True)
class _Rows:
    """Real equations `Re(turn * response[reading]) = target`. Each field is `[equations]`."""

    reading: np.ndarray
    turn: np.ndarray
    target: np.ndarray  # first along each reading's phase, and then across it
    variance: np.ndarray  # of an error that the equation has of its own
    noises: np.ndarray  # [3, equations]: what each kind of noise adds, at a share of 1
    drift: np.ndarray  # what a steady turn of the phase adds, at its prior rms


class PathPosterior:
    """Draws of the weights `[chains, cells]` and static terms `[chains]`, and their means.

    Args:
        aperture: The board.
        has_phase: Whether readings are complex. If not, they are magnitudes.
        start: The strongest path.
        rng: Draws the chains.
    """

    def __init__(
        self,
        aperture: Aperture,
        has_phase: bool,
        start: Path,
        rng: np.random.Generator,
    ) -> None:
        self._aperture, self._has_phase, self._rng = aperture, has_phase, rng
        self._search = Waves(aperture, aperture.chirps, oversampling=2)
        self._main_rad, self.static = start.phases_rad, start.static
        self.weights = start.gain * np.exp(1j * self._main_rad)
        self.drawn_weights = self.weights + start.rest * complex_normal(
            rng, _CHAINS, aperture.cells
        )
        self.drawn_statics = np.full(_CHAINS, self.static)
        self._power = abs(start.gain) ** 2 + start.rest**2
        self._left_out = Expected.of(np.zeros((1, 0)))
        self._readings = np.zeros(0)
        self._echoes = np.zeros((len(_ECHOES), _CHAINS, aperture.cells), complex)
        self._shares = np.array([start.rest**2 / self._power / 2, *_NOISES])

    def update(self, values: np.ndarray, readings: np.ndarray, sweeps: int = 1) -> None:
        """Move the chains on, given all readings `[n]` and their cells' values `[n, cells]`."""
        if not np.array_equal(readings[: len(self._readings)], self._readings):
            self._left_out = Expected.of(np.zeros((1, 0)))  # it was of other rows
        self._readings = readings
        gram, means = values @ values.conj().T, []
        for _ in range(sweeps):
            self._sweep(self._rows(values, readings), values, gram)
            means.append((self.weights, self.static))
            self._power = float(np.mean(np.abs(self.drawn_weights) ** 2))
            self._follow_main()
        settled = means[sweeps // 3 :]
        self.weights = np.mean([weights for weights, _ in settled], axis=0)
        self.static = complex(np.mean([static for _, static in settled]))

    def _sweep(self, rows: _Rows, values: np.ndarray, gram: np.ndarray) -> None:
        design, smooth = rows.turn[:, None] * values[rows.reading], self._main_basis()
        static_rms = np.sqrt(np.mean(rows.noises[1]))
        factors = np.column_stack([design @ smooth.T, static_rms * rows.turn, rows.drift])
        turned = gram[np.ix_(rows.reading, rows.reading)] * np.outer(rows.turn, rows.turn.conj())
        free, noise = self._power * turned.real / 2, self._shares[1:] @ rows.noises + rows.variance
        covariance = self._shares[0] * free + (factors @ factors.conj().T).real / 2 + np.diag(noise)
        whiten = solve_triangular(np.linalg.cholesky(covariance), np.eye(len(noise)), lower=True)
        self._move_echoes(whiten @ design, whiten @ rows.target)
        echoes, precision = self._echoes.sum(0), whiten.T @ whiten
        left = rows.target - (echoes @ design.T).real

        # Matheron's rule: a draw from the prior, corrected by what it fails to explain.
        # The first row stands for the mean, and draws nothing.
        free_power, drawn = self._shares[0] * self._power, np.arange(_CHAINS + 1)[:, None] > 0
        rest = drawn * complex_normal(self._rng, _CHAINS + 1, design.shape[1]) * np.sqrt(free_power)
        sizes = drawn * complex_normal(self._rng, _CHAINS + 1, factors.shape[1])
        made = (rest @ design.T + sizes @ factors.T).real
        made += drawn * np.sqrt(noise) * self._rng.standard_normal(made.shape)
        duals = (np.vstack([left.mean(0), left]) - made) @ precision
        rest += free_power * duals @ design.conj() / 2
        sizes += duals @ factors.conj() / 2
        weights = np.vstack([echoes.mean(0), echoes]) + rest + sizes[:, : len(smooth)] @ smooth
        statics = static_rms * sizes[:, len(smooth)]
        self.weights, self.drawn_weights = weights[0], weights[1:]
        self.static, self.drawn_statics = complex(statics[0]), statics[1:]
        duals = left @ precision
        self._learn_shares(duals, precision, free, rows.noises)
        if not self._has_phase:
            turn = rows.turn[: len(values)]
            self._left_out = Expected.left_out(precision, duals, rows.target, rows.variance, turn)

    def _rows(self, values: np.ndarray, readings: np.ndarray) -> _Rows:
        count, sizes = len(readings), np.abs(readings)
        if self._has_phase:
            turn = np.exp(-1j * np.angle(readings))
            target, variance = np.pad(sizes, (0, count)), np.zeros(2 * count)
        else:
            drawn = Expected.of(self.drawn_weights @ values.T + self.drawn_statics[:, None])
            turn, target, variance = equations(sizes, self._left_out.extended(drawn))
            # Magnitudes leave one common phase open, which the strongest reading holds still.
            top = sizes.argmax()
            turn[top] = np.exp(-1j * np.angle(drawn.mean[top]))
            target[[top, top + count]], variance[[top, top + count]] = (sizes[top], 0), 0
        reading, along = np.tile(np.arange(count), 2), np.arange(2 * count) < count
        turning = ~along * self._has_phase * sizes[reading]
        floor = np.full(2 * count, self._power * self._aperture.cells / 2)
        return _Rows(
            reading=reading,
            turn=np.append(turn, -1j * turn),
            target=target,
            variance=variance,
            noises=np.stack([floor, along * sizes[reading] ** 2, turning**2]),
            drift=turning * _DRIFT_RAD * (reading / count - 1),
        )

    def _main_basis(self) -> np.ndarray:
        """The main path and its smooth changes `[terms, cells]`, each at its prior rms."""
        terms = self._aperture.terms
        shares = np.where(np.arange(len(terms)) == 0, _MAIN, _MAIN_SHAPE)
        return np.sqrt(self._power * shares)[:, None] * terms * np.exp(1j * self._main_rad)

    def _move_echoes(self, design: np.ndarray, target: np.ndarray) -> None:
        """Draw each echo's wave and gain anew, given the others and the whitened equations."""
        chirps = np.outer(_ECHO_CHIRPS, self._aperture.chirp_of(self._main_rad))
        waves, rng = Waves(self._aperture, chirps, oversampling=2), self._rng
        heard = waves.sums(design)
        # Real equations pin a complex gain g unevenly: its precision is g -> even * g + odd * g*.
        energy, odd = (np.abs(heard) ** 2).sum(0) / 2, (heard**2).sum(0).conj() / 2
        left = target - (self._echoes.sum(0) @ design.T).real
        for echo, share in zip(self._echoes, _ECHOES, strict=True):
            left += (echo @ design.T).real
            even = energy + np.float32(2 / (share * self._power))
            determinant = even**2 - np.abs(odd) ** 2
            pull = waves.sums(left @ design).conj()
            gains = pull * (even / determinant) - pull.conj() * (odd / determinant)
            log_odds = ((pull.conj() * gains).real - np.log(determinant)) / 2
            total = np.exp(log_odds - log_odds.max(1, keepdims=True)).cumsum(1)
            chosen = (total > rng.random((_CHAINS, 1)) * total[:, -1:]).argmax(1)
            firm, loose = even[chosen] + np.outer([1, -1], np.abs(odd[chosen]))
            spread = rng.standard_normal((2, _CHAINS)) / np.sqrt([firm, loose])
            axis = np.exp(0.5j * np.angle(odd[chosen]))
            gain = gains[np.arange(_CHAINS), chosen] + axis * (spread[0] + 1j * spread[1])
            echo[:] = gain[:, None] * np.exp(1j * waves.phases(chosen))
            left -= (echo @ design.T).real

    def _learn_shares(
        self, duals: np.ndarray, precision: np.ndarray, free: np.ndarray, noises: np.ndarray
    ) -> None:
        """One of MacKay's steps toward the likeliest sizes of the free rest and of the noise."""
        found = [np.mean(np.sum(duals @ free * duals, 1)), *noises @ np.mean(duals**2, 0)]
        expected = [np.sum(precision * free), *noises @ np.diag(precision)]
        guess, shares = np.array([_FREE, *_NOISES]), self._shares
        self._shares = (shares**2 * found + _PRIOR_READINGS * guess) / (
            shares * expected + _PRIOR_READINGS
        )

    def _follow_main(self) -> None:
        """Make the main path the one wave that best matches the present weights."""
        terms = self._aperture.terms[1:]
        matches = np.abs(self._search.sums(self.weights.conj()))
        if matches.max() > 1.1 * abs(np.vdot(np.exp(1j * self._main_rad), self.weights)):
            self._main_rad = self._search.phases(matches.argmax())
        relative = self.weights * np.exp(-1j * self._main_rad)
        error_rad = (relative / (relative.mean() + 1e-30)).imag
        self._main_rad = (
            self._main_rad + (terms @ error_rad / len(relative)).clip(-0.3, 0.3) @ terms
        )
