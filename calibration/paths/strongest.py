"""Finding the strongest path, by a noisy bisection over every wave that it could lay."""

import math
from dataclasses import dataclass

import numpy as np

from hil.calibration.paths.waves import Aperture, Waves

# The static term over the rms response to a random pattern. Beyond the last it acts the same.
_STATIC_SIZES = (1.0, 3.0, 20.0)
_STATIC_PHASES = 6
_CAUTION = 0.85  # echoes make the errors heavier in the tails than the likelihood assumes
_NOMINAL_SHARE = 0.7  # of the prior, near the wave that the antennas' stated positions give
_DRAWS = 192
_AGREEMENT = 0.45  # the share of power that two draws must have in common
_FEWEST_READINGS = 6
_LOBES = (1, 1, 2, 2, 3, 4, 6, 8, 12, 16)
_BEAMS_A_SIZE = 4
_ECHO_POWER = 0.7  # what the other paths add to a random pattern's reading, over this path's share


@dataclass(frozen=True)
class Path:
    """A first guess of the weights: `gain * exp(j phases_rad)` `[cells]`, give or take `rest`."""

    phases_rad: np.ndarray
    gain: complex
    rest: float
    static: complex


class StrongestPath:
    """The posterior of one path and a static term, over a grid of waves.

    Args:
        aperture: The board.
        has_phase: Whether readings are complex. If not, they are magnitudes.
        nominal: The weights `[cells]` that the antennas' stated positions give, if there are any.
    """

    def __init__(self, aperture: Aperture, has_phase: bool, nominal: np.ndarray | None) -> None:
        self._aperture, self._has_phase = aperture, has_phase
        self._waves = Waves(aperture, aperture.chirps, oversampling=2)
        turns = np.exp(2j * np.pi * np.arange(_STATIC_PHASES) / _STATIC_PHASES)
        statics = [0] if has_phase else [0, *np.outer(_STATIC_SIZES, turns).ravel()]
        self._statics = np.array(statics, np.complex64)
        prior = np.full(self._waves.count, 1 / self._waves.count)
        if nominal is not None:
            near = (np.abs(self._waves.sums(np.sign(nominal).conj())) / aperture.cells) ** 6
            prior = (1 - _NOMINAL_SHARE) * prior + _NOMINAL_SHARE * near / near.sum()
        shares = np.where(self._statics == 0, 1.0, 1 / max(len(statics) - 1, 1))
        self._log_prior = np.log(np.outer(shares, prior)).astype(np.float32)
        # For each static term and wave: the sums that regress the readings on its forecasts.
        kind = np.complex64 if has_phase else np.float32
        self._sum, self._cross = np.zeros((2, *self._log_prior.shape), kind)
        self._square = np.zeros_like(self._log_prior)
        self._readings: list[complex] = []
        self._values: list[np.ndarray] = []

    def add(self, codes: np.ndarray, reading: complex) -> None:
        """Take in the reading, of about unit size, under `codes` `[cells]`."""
        values = self._aperture.values[codes] / math.sqrt(self._aperture.cells)
        self._values.append(values)
        self._readings.append(reading)
        forecast = self._forecast(self._waves.sums(values), self._statics[:, None])
        self._sum += forecast
        self._cross += forecast.conj() * self._sum.dtype.type(self._observed()[-1])
        self._square += np.abs(forecast) ** 2

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Posterior draws: waves `[draws, cells]`, and their static terms `[draws]`."""
        log_posterior = self._log_posterior().ravel()
        total = np.exp(log_posterior - log_posterior.max()).cumsum(dtype=float)
        drawn = total.searchsorted(rng.random(_DRAWS) * total[-1])
        static, wave = np.divmod(drawn, self._waves.count)
        return np.exp(1j * self._waves.phases(wave)), self._statics[static]

    def is_found(self, waves: np.ndarray) -> bool:
        """Whether the drawn `waves` agree on one path."""
        first, second = waves[::2], waves[1::2]
        overlap = np.abs((first * second.conj()).mean(1))
        if self._aperture.spec.levels == 2 and not self._has_phase:  # its conjugate reads the same
            overlap = np.maximum(overlap, np.abs((first * second).mean(1)))
        return len(self._readings) >= _FEWEST_READINGS and bool(np.mean(overlap**2) >= _AGREEMENT)

    def best(self, found: bool = True) -> Path:
        """The likeliest path. If it is not `found`, it gets no gain."""
        static, wave = np.unravel_index(self._log_posterior().argmax(), self._log_prior.shape)
        phases_rad, ratio = self._waves.phases(np.array(wave)), self._statics[static]
        sums, readings = np.array(self._values) @ np.exp(1j * phases_rad), np.array(self._readings)
        moved = sums if self._has_phase else np.abs(sums + ratio) - abs(ratio)
        slope = readings.std() / (moved.std() or 1.0) or 1.0
        if self._has_phase:
            slope *= np.sign(np.vdot(moved - moved.mean(), readings)) or 1.0
        offset = np.mean(readings - slope * moved) * (1 if self._has_phase else np.sign(ratio))
        gain = complex(slope) / math.sqrt(self._aperture.cells)
        if found:
            return Path(phases_rad, gain, abs(gain) * math.sqrt(_ECHO_POWER), complex(offset))
        # With no static term, a magnitude's variance is about a fifth of its power.
        power = readings.var() * (1 if self._has_phase else 4.5) or 1.0
        static = np.sqrt(max(np.mean(np.abs(readings) ** 2) - power, 0))
        static = readings.mean() if self._has_phase else static
        return Path(phases_rad, 0, math.sqrt(power / self._aperture.cells), complex(static))

    def next_pattern(
        self, waves: np.ndarray, statics: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Of some beams at the drawn waves, the one `[cells]` whose reading will tell the most."""
        aperture, fields = self._aperture, []
        for lobes in np.repeat(_LOBES, _BEAMS_A_SIZE):
            field = np.exp(2j * np.pi * rng.random(lobes)) @ waves[rng.choice(len(waves), lobes)]
            # Defocusing widens each lobe, so that it is hit whatever the true chirp is.
            defocus = rng.choice([0, 0, 1, 2]) * aperture.chirps[rng.integers(len(aperture.chirps))]
            fields.append(field * np.exp(1j * defocus))
        beams = aperture.matched(np.array(fields))
        sums = aperture.values[beams] @ waves.T / math.sqrt(aperture.cells)
        forecasts = self._forecast(sums, statics)
        forecasts = np.abs(forecasts) if self._has_phase else forecasts - forecasts.min()
        return beams[_entropy(forecasts / math.sqrt(_ECHO_POWER / 2)).argmax()]

    def _observed(self) -> np.ndarray:
        """The readings less the first. Magnitudes go through a root, which evens their errors."""
        readings = np.array(self._readings) if self._has_phase else np.sqrt(self._readings)
        return readings - readings[0]

    def _forecast(self, sums: np.ndarray, statics: np.ndarray) -> np.ndarray:
        """What `_observed` would be but for an offset, in units of this path's rms."""
        if self._has_phase:
            return sums + statics
        usual = np.sqrt(np.abs(statics) ** 2 + 1 + _ECHO_POWER)
        magnitude = np.sqrt(np.abs(sums + statics) ** 2 + _ECHO_POWER)
        return 2 * (np.sqrt(usual * magnitude) - usual)

    def _log_posterior(self) -> np.ndarray:
        """The error is tied to the path's size, so a beam that finds nothing rules waves out."""
        count = len(self._readings)
        if count < 3 or not (observed := self._observed()).any():
            return self._log_prior
        spread, noise = count * float(observed.var()), _ECHO_POWER / 2
        freedom = (count - 1) * (2 if self._has_phase else 1)
        cross = self._cross - self._sum.conj() * self._sum.dtype.type(observed.mean())
        cross = np.abs(cross) if self._has_phase else cross
        square = self._square - np.abs(self._sum) ** 2 / count
        scale = (cross + np.sqrt(cross**2 + 4 * spread * freedom * noise)) / (2 * spread)
        # At this best scale of the readings, their squared error has the closed form used here.
        fit = freedom * np.log(scale.clip(1e-20)) - (square - scale * cross) / (2 * noise)
        return self._log_prior + _CAUTION * fit


def _entropy(means: np.ndarray) -> np.ndarray:
    """The entropy `[n]` of each mixture of unit Gaussians about `means` `[n, draws]`."""
    grid = np.arange(-2.0, means.max() + 3, 0.7)
    density = np.exp(-0.5 * (means[..., None] - grid) ** 2).mean(1) + 1e-12
    density /= density.sum(1, keepdims=True)
    return -(density * np.log(density)).sum(1)
