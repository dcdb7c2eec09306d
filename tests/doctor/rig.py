"""Small benches to inject faults into."""

from pathlib import Path

import numpy as np

from hil.bench import Bench
from hil.config import Document

PAIR = Document(
    {
        "bench": {"frequency_hz": 5.53e9},
        "antennas": {"tx_m": [[0.5, -0.4, 0.0]], "rx_m": [[0.7, 0.4, 0.1]]},
        "surfaces": {"ris": {"driver": "sim", "rows": 8, "cols": 8, "bits": 1}},
        "radios": {"sdr": {"driver": "sim"}},
    },
    "pair",
    Path(),
)
TWO_RADIOS = {"radios.sdr.rx": 0, "radios.listener": {"driver": "sim", "tx": 0}}
CABLED = TWO_RADIOS | {"radios.listener.rx": 2, "antennas.reference_channel": True}
ANALYZER = {"analyzers.vna": {"driver": "sim", "tx": 1, "rx": 1}}
SWITCHED = {
    "switches.mux": {"driver": "sim", "side": "rx", "ports": 2},
    "antennas.rx_m": [[0.7, 0.4, 0.1], [0.7, 0.1, -0.1]],
}


def linear_room(gains, static=0.0, overrides=None):
    """A bench whose response is `static` plus the cells' +1 or -1 times `gains` [cells, rx]."""

    def room(codes, offsets_hz):
        response = static + (1 - 2.0 * codes["ris"].ravel()) @ gains
        return np.tile(response[:, None], (len(offsets_hz), 1, 1))

    ports = gains.shape[1]
    shaped = {
        "radios.sdr.rx": ports,
        "antennas.rx_m": [[0.7, 0.1 * port, 0.0] for port in range(ports)],
        "simulation.radio.chain_gain_db": 0,
    }
    return Bench(PAIR, shaped | (overrides or {}), opening="test", room=room)


def cell_gains(ports=1, size=3e-4):
    return size * np.exp(2j * np.pi * np.random.default_rng(0).random((64, ports)))


def faults(diagnosis):
    """The check and the subject of each failure."""
    return [(finding.check, finding.subject) for finding in diagnosis.failures]


def only(diagnosis, check):
    (finding,) = diagnosis.of(check)
    return finding
