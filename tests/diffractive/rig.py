"""Small diffractive networks for the 8x8 digits."""

from pathlib import Path

import torch

import hil
from hil.common.cells import ideal_table
from hil.common.geometry import SurfaceSpec
from hil.data.sets import Split
from hil.loop.plan import Plan

BENCH = str(Path(__file__).parent / "bench.toml")
WAVELENGTH_M = 299_792_458 / 28e9

TRAINING = {"data.name": "digits", "model.margin": 0, "training.batch_size": 128}
SMALL = TRAINING | {
    "experiment.digital": False,
    "fading.surfaces.sim": {"layers": 3, "rows": 12, "cols": 12, "bits": 2, "gap_m": 0.03},
    "fading.antennas.rx_m": {
        **{"centre_m": [0.12, 0, 0], "count": 5, "step_m": [0, 0.013, 0]},
        **{"rows": 2, "row_step_m": [0, 0, -0.026]},
    },
    "training.epochs": 10,
}


def run(folder, changes=None, **options):
    overrides = SMALL | (changes or {})
    return hil.run("d2nn-mnist", overrides=overrides, out=folder, **{"report": False} | options)


def plan(changes=None, data_dir=None):
    return Plan.make("d2nn-mnist", None, SMALL | (changes or {}), data_dir, "cpu")


def spec(table=None, side=8, layers=2):
    return SurfaceSpec(
        layers=layers,
        rows=side,
        cols=side,
        table=tuple(ideal_table(2) if table is None else table),
        pitch_m=(WAVELENGTH_M / 2,) * 2,
        gap_m=5 * WAVELENGTH_M,
    )


def split(inputs):
    return Split(inputs, torch.zeros(len(inputs)).long())
