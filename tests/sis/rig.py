"""Small links for the tests."""

import torch

from hil.channels.seam import through
from hil.loop.experiment import Experiment
from hil.loop.plan import Plan

# Two streams between two 6x6x2 stacks, near enough for the line of sight to carry both.
SMALL = {
    "fading.antennas.tx_m": [[0, 0, -0.05], [0, 0, 0.05]],
    "fading.antennas.rx_m": [[2.4, 0, -0.05], [2.4, 0, 0.05]],
    **{
        f"fading.surfaces.{name}": {
            **{"layers": 2, "rows": 6, "cols": 6, "bits": 2, "gap_m": 0.2},
            "position_m": [x_m, 0, 0],
        }
        for name, x_m in (("tx", 0.2), ("rx", 2.0))
    },
    "model.baselines": [],
    "model.streams": 2,
    "data.train_samples": 256,
    "data.test_samples": 256,
    "training.epochs": 12,
    "training.batch_size": 32,
}


def fading(**changes):
    return Experiment.load("sis-4qam", SMALL).file.fading.model_copy(update=changes)


def system(**model):
    changes = SMALL | {f"model.{key}": value for key, value in model.items()}
    plan = Plan.make("sis-4qam", None, changes, None, "cpu")
    return plan.new_system(plan.layout, continuous=True).eval()


class Fixed:
    """A known matrix, and white noise."""

    def __init__(self, matrix, noise_power):
        self.matrix = torch.as_tensor(matrix).cfloat()[None, None]
        self.spread, self.generator = noise_power**0.5, torch.Generator().manual_seed(0)

    def __call__(self, states, symbols):
        clean = through(self.matrix, symbols)
        draws = torch.randn(clean.shape, dtype=clean.dtype, generator=self.generator)
        return clean + self.spread * draws
