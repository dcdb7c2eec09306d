"""Simulated benches with every effect off, to which a test adds the one that it studies."""

from pathlib import Path

import numpy as np

from hil.bench import Bench
from hil.config import Document

CARRIER_HZ = 5.8e9
RATE_HZ = 4e6
LIGHT_M_S = 299_792_458.0
WAVELENGTH_M = LIGHT_M_S / CARRIER_HZ

OFF = {
    "room": {"position_error_m": 0, "clusters": 0, "drift_deg_per_min": 0, "direct_loss_db": 400},
    "surface": dict.fromkeys(
        [
            *("cell_phase_deg", "cell_gain_db", "state_phase_deg", "state_gain_db"),
            *("stuck_fraction", "coupling_norm", "gap_error", "offset_error", "tilt_deg"),
            "settling_s",
        ],
        0,
    ),
    "radio": {
        **dict.fromkeys(("carrier_offset_hz", "clock_error_ppm", "phase_noise_deg"), 0),
        **dict.fromkeys(("phase_walk_deg", "chain_gain_db", "iq_gain_db", "iq_phase_deg"), 0),
        **dict.fromkeys(("dc_offset_dbfs", "leakage_db", "noise_figure_db"), -400),
        "random_phase": False,
        "random_delay": False,
        "converter_bits": 32,
        "lost_fraction": 0,
    },
    "analyzer": {"cable_gain_db": 0, "cable_delay_s": 0, "noise_db": -400},
}
CLEAN = {
    f"simulation.{table}.{key}": value for table, keys in OFF.items() for key, value in keys.items()
}
TABLES = {
    "bench": {"frequency_hz": CARRIER_HZ},
    "surfaces": {"ris": {"driver": "sim", "rows": 4, "cols": 4, "bits": 2}},
    "radios": {"sdr": {"driver": "sim"}},
}
PLACED = {"antennas.tx_m": [[0.6, -0.3, 0.0]], "antennas.rx_m": [[0.7, 0.4, 0.1]]}


def bench(changes=(), *, room=None, opening="test"):
    """A one-antenna bench with every effect on. A `room` may have any number of antennas."""
    changes = ({} if room else PLACED) | dict(changes)
    return Bench(Document(TABLES, "bench.toml", Path()), changes, opening=opening, room=room)


def clean(changes=(), **options):
    return bench(CLEAN | dict(changes), **options)


def world(bench):
    return bench.surfaces[next(iter(bench.surfaces))].world


def zeros(bench):
    return {name: np.zeros(spec.shape, np.uint8) for name, spec in bench.layout.surfaces.items()}


def flat(gain):
    """A one-antenna room that passes every frequency alike."""
    return lambda codes, offsets_hz: np.full((len(offsets_hz), 1, 1), gain, complex)


def error_db(measured, expected):
    return 20 * np.log10(np.linalg.norm(measured - expected) / np.linalg.norm(expected) + 1e-30)
