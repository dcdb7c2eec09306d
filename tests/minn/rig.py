"""A small MINN on a small fading model, with a direct path."""

from pathlib import Path

import hil
from hil.config import Document
from hil.loop.plan import Plan

EXPERIMENT = Document(
    {
        "experiment": {"system": "minn", "digital": False},
        "model": {"encoder_widths": [48], "decoder_widths": [48]},
        "training": {"epochs": 12, "learning_rate": 0.01},
        "fading": {
            "frequency_hz": 6e9,
            "snr_db": 15,
            "ricean_k_db": 12,
            "direct_db": 0,
            "continuous": True,
            "antennas": {
                "tx_m": [[-0.3, -0.2, 0.0], [-0.3, 0.2, 0.1]],
                "rx_m": [[0.4, 0.3, 0.0], [0.4, -0.2, -0.1], [0.5, 0.0, 0.2]],
            },
            "surfaces": {"ris": {"rows": 3, "cols": 3, "bits": 2, "gap_m": 0.05}},
        },
    },
    "small",
    Path(),
)
SIM = {"fading.surfaces.ris.layers": 3}
ONE_PAIR = {"fading.antennas.tx_m": [[-0.3, -0.2, 0.0]], "fading.antennas.rx_m": [[0.4, 0.3, 0.0]]}

# Algorithm 1: the surface and how it is set, what the ends know, and the task.
VARIANTS = [
    (kind, surface, aware, targets)
    for kind, surface in (
        ("ris", "static"),
        ("ris", "controller"),
        ("sim", "static"),
        ("sim", "controller"),
        ("ris", "none"),
    )
    for aware in ("neither", "both")
    for targets in ("classes", "inputs")
]


def _narrow(overrides):
    """A small branch for the channel, where the MINN has one."""
    given = overrides or {}
    aware = given.get("model.aware", "neither") != "neither"
    informed = aware or given.get("model.surface") == "controller"
    return {"model.knowledge_width": 16} | given if informed else given


def plan(overrides=None):
    return Plan.make(EXPERIMENT, None, _narrow(overrides), None, "cpu")


def run(out, overrides=None, **options):
    return hil.run(EXPERIMENT, overrides=_narrow(overrides), out=out, **{"report": False} | options)


def model(**settings):
    return {f"model.{key}": value for key, value in settings.items()}
