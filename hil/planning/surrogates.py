"""The paper's smooth stand-ins for a round's accuracy, and the propositions that maximise them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hil.planning.budget import Budget
from hil.planning.packets import capacity, crossing, margin, q, spread

ETA = 1.7  # Q(x) is close to 1 - sigmoid(ETA * x)


def _log_sigmoid(x: ArrayLike) -> np.ndarray:
    return -np.logaddexp(0, np.negative(x))


@dataclass(frozen=True)
class Surrogate:
    """The surrogate of `budget`'s mode, for packets of `bits` at the ratio `snr`.

    It knows nothing of whole views or of `max_views`. Each slot pays for its pilots and switching.
    """

    budget: Budget
    bits: int
    snr: float
    classes: int
    least_gain: float
    activation: float = 1.0

    @property
    def longest(self) -> int:
        """The end of its domain (equations 26 and 39). Under 1, it is a guess at every length."""
        if self.budget.mode == "multi-view":
            return math.floor(round(self._uses - self._sensing_uses, 9))
        if not self.least_gain:
            return 0
        snapshots = (math.log(self.classes - 1) / (self._g * ETA)) ** 2
        return math.floor(self._uses - self._sensing_uses * snapshots)

    def log_objective(self, length: ArrayLike) -> np.ndarray:
        """The logarithm of equation 28 or 38, within the domain."""
        arrives = _log_sigmoid(self._psi_t(length))
        if self.budget.mode == "multi-view":
            slots = (self._uses + self._overhead - self._sensing_uses) / np.add(
                length, self._overhead
            )
            return np.log(slots * self.activation) + arrives
        lead = 1 / self.classes - np.exp(_log_sigmoid(-self._psi_i(length)))
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(lead, 0)) + arrives

    def accuracy(self, length: ArrayLike) -> np.ndarray:
        """Equation 27 or 37."""
        objective = np.exp(self.log_objective(length))
        if self.budget.mode == "multi-view":
            return self.accuracy_at_mean(objective)
        return self.activation * (self.classes - 1) * objective + 1 / self.classes

    def accuracy_at_mean(self, views: ArrayLike) -> np.ndarray:
        """Equation 22: the bound at the mean number of views that arrive, with no floor."""
        return 1 - (self.classes - 1) * q(self._g * np.sqrt(views))

    def best_length(self) -> int:
        """Proposition 2 or 3, with their misprints corrected."""
        if self.longest <= 1:
            return 1
        multi_view = self.budget.mode == "multi-view"
        if multi_view and self._overhead:  # Proposition 3 has none
            return 1 + int(self.log_objective(np.arange(1, self.longest + 1)).argmax())
        peak = self._proposition_3() if multi_view else crossing(self._slope, 1, self.longest)
        nearest = np.clip([math.floor(peak), math.ceil(peak)], 1, self.longest)
        return int(nearest[self.log_objective(nearest).argmax()])

    def _slope(self, length: float) -> float:
        """The logarithm of the ratio of equation 31's two terms, which has that equation's sign."""
        psi_i, psi_t = float(self._psi_i(length)), float(self._psi_t(length))
        lead = (1 - (self.classes - 1) * math.exp(-psi_i)) / self.classes
        if lead <= 0 or length >= self._uses:
            return -math.inf
        constant = math.sqrt(self._sensing_uses) / (self._g * float(spread(self.snr)))
        rates = float(capacity(self.snr)) + self.bits / length
        gain = constant * math.sqrt(self._uses / length - 1) * rates
        return float(math.log(gain * lead) + np.logaddexp(0, psi_i) - np.logaddexp(0, psi_t))

    def _proposition_3(self) -> float:
        """Equations 43 and 44, before rounding."""
        scale, rate = ETA / float(spread(self.snr)), float(capacity(self.snr))
        omega = scale**2 * rate * self.bits

        def excess(x: float) -> float:
            return math.log((x + omega / x) / 2) - float(np.logaddexp(0, x - omega / x))

        return (crossing(excess, 0, 2 * math.sqrt(omega) + 10) / (scale * rate)) ** 2

    @property
    def _g(self) -> float:
        return math.sqrt(self.least_gain) / 2

    @property
    def _uses(self) -> float:
        """Within the deadline, after one slot's overhead."""
        budget = self.budget
        free_s = budget.deadline_s - budget.sync_s - budget.switch_s
        return float(free_s * budget.rate_hz - budget.pilots)

    @property
    def _overhead(self) -> float:
        return float(self.budget.switch_s * self.budget.rate_hz + self.budget.pilots)

    @property
    def _sensing_uses(self) -> float:
        return float(self.budget.sensing_s * self.budget.rate_hz)

    def _psi_i(self, length: ArrayLike) -> np.ndarray:
        snapshots = np.maximum(np.subtract(self._uses, length), 0) / self._sensing_uses
        return self._g * ETA * np.sqrt(snapshots)

    def _psi_t(self, length: ArrayLike) -> np.ndarray:
        return ETA * margin(length, self.bits, self.snr)
