"""A small board with a meter, and networks for three of the 8x8 digits."""

import numpy as np
import torch
from sklearn.datasets import load_digits

import hil
from hil.data.sets import Split, Task
from hil.systems.slots import Slots, SlotsSettings
from hil.training.trainers import seeded
from tests.meters.rig import SMALL

BENCH = SMALL.changed({"surfaces.ris.rows": 8, "surfaces.ris.cols": 8})
LAYOUT = hil.Bench(BENCH).layout
SETTINGS = {
    "data.name": "three.npz",
    "data.test_samples": 20,
    "experiment.digital": False,
    "model.slots_per_class": 2,
    "training.epochs": 30,
}


def save_digits(folder):
    digits = load_digits(n_class=3)
    np.savez(folder / "three.npz", x=digits.images, y=digits.target)


def random_samples(*shape, count=50):
    return torch.rand(count, *shape, generator=torch.Generator().manual_seed(0))


def network(samples, layout=LAYOUT, **settings):
    """An untrained network for three classes, with random tables."""
    split = Split(samples, torch.arange(len(samples)) % 3)
    with seeded(0, "test"):
        system = Slots(SlotsSettings(**settings), layout, Task(split, split, tuple("abc")))
    system.tables.scramble(np.random.default_rng(0))
    return system.eval()


class Recorder:
    """A channel that keeps the codes it is sent, and answers with `answer(codes)`."""

    def __init__(self, answer=lambda codes: torch.ones(len(codes)) + 0j):
        self.answer, self.codes = answer, []

    def response(self, states):
        self.codes.append(codes := states["ris"].codes.flatten(1))
        return self.answer(codes)[:, None, None, None]


def written(system, samples):
    """The codes `[n, slots, cells]` that `samples` put on the board."""
    system(samples, recorder := Recorder())
    return torch.cat(recorder.codes).unflatten(0, (len(samples), -1))
