"""The detectors' readings: the accuracy of their decision, and what else a run says of them."""

import numpy as np
import torch
from torch import Tensor

from hil.common.units import decibels
from hil.report.exhibits import Chart, Line
from hil.training.tally import Accuracy

_EDGES_DB = np.arange(-10, 15.25, 0.25)


class Readings(Accuracy):
    """Takes each detector's power, and notes by how much the right one leads the others."""

    def __init__(self, classes: tuple[str, ...]) -> None:
        super().__init__(classes)
        self._power = self._share = 0.0
        self._leads = np.zeros(len(_EDGES_DB) + 1, int)

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        super().add(outputs, targets)
        powers, index = outputs.cpu().double().clamp_min(1e-300), targets.cpu()[:, None]
        right, rival = powers.gather(1, index)[:, 0], powers.scatter(1, index, 0).amax(1)
        self._power += float(powers.mean(1).sum())
        self._share += float((right / powers.sum(1)).sum())
        leads_db = 10 * torch.log10(right / rival)
        np.add.at(self._leads, np.searchsorted(_EDGES_DB, leads_db.numpy()), 1)

    @property
    def share(self) -> float:
        """The right detector's mean share of the power that all of them read."""
        return self._share / self.samples

    def snr_db(self, noise_power: float) -> float | None:
        """At the mean detector. None if the noise is unknown, or is all that they read."""
        power = self._power / self.samples
        return decibels(power / noise_power - 1) if 0 < noise_power < power else None

    def chart(self) -> Chart:
        """The share of samples whose lead passes each value. At 0 dB that is the accuracy."""
        passing = 100 * (1 - self._leads.cumsum()[:-1] / self.samples)
        return Chart(
            "Lead of the right detector over the strongest other; at 0 dB, the accuracy",
            "lead (dB)",
            "samples with a larger lead (%)",
            [Line("over the air", _EDGES_DB.tolist(), passing.round(2).tolist())],
        )
