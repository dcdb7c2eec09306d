"""The benches of the fault runs, and the faults that each seed gives them."""

from pathlib import Path
from typing import Any

from drivers.instruments.dialects import DIALECTS
from drivers.seeds import stream
from hil.config import Document

LEASE_S = 1.0
_FAULTS_PER_RUN = 3
# How often each kind is drawn, relative to the others.
_KINDS = {"drop": 4, "late": 4, "split": 4, "garble": 4, "unplug": 4, "reboot": 4, "die": 1}
_BOOT_S = 0.15

_BASE: dict[str, Any] = {
    "bench": {"frequency_hz": 5.53e9},
    "link": {"tones": 2},
    "antennas": {"tx_m": [[0.5, -0.4, 0.0]], "rx_m": [[0.7, 0.4, 0.1]], "gain_dbi": 6},
    "surfaces": {"ris": {"driver": "sim", "rows": 6, "cols": 6, "bits": 2}},
    "radios": {"sdr": {"driver": "sim"}},
    # Left out: what the room's own response does not hold, and what turns load into phase error.
    "simulation": {
        "room": {"drift_deg_per_min": 0, "clusters": 2},
        "radio": {"leakage_db": -200, "carrier_offset_hz": 0},
    },
}
_PANEL = {"surfaces.ris.rows": 16, "surfaces.ris.cols": 16, "surfaces.ris.bits": 1}
_TWO_RX = {"antennas.rx_m": [[0.7, 0.4, 0.1], [0.7, 0.1, -0.2]]}
_TWO_TX = {"antennas.tx_m": [[0.5, -0.4, 0.0], [0.5, -0.1, 0.2]]}
_GREETS = {"greeting": "ready\n", "boot_s": _BOOT_S}
_READS = {"query": "?\n", "query_prefix": "=", "prefix": "S"}
_NODE = {"driver": "remote", "lease_s": LEASE_S}

# By name: the changes to the base, and about how many exchanges each emulator has in a clean run.
RIGS: dict[str, tuple[dict[str, Any], dict[str, int]]] = {
    "opensourceris-1.1": (
        {**_PANEL, "emulation.ris": {"boot_s": _BOOT_S}},
        {"ris": 32, "sdr": 300},
    ),
    "opensourceris-1.0": (
        {**_PANEL, "emulation.ris": {"boot_s": _BOOT_S, "firmware": "1.0", "line": "socket"}},
        {"ris": 32, "sdr": 300},
    ),
    "openris": (
        {**_PANEL, "surfaces.ris.cols": 32, "emulation.ris.driver": "openris"},
        {"ris": 60, "sdr": 300},
    ),
    "template-greeting": (
        {**_TWO_RX, "radios.sdr.rx": 2, "emulation.ris": _GREETS},
        {"ris": 30, "sdr": 320},
    ),
    "template-query": ({"emulation.ris": {**_READS, "line": "visa"}}, {"ris": 56, "sdr": 300}),
    "stack": (
        {
            **_TWO_RX,
            "surfaces.ris.layers": 2,
            "surfaces.ris.gap_m": 0.06,
            "antennas.tx_m": [[-0.4, 0.0, 0.0]],
            "radios.sdr.rx": 2,
            "emulation.sdr.driver": "fmcomms5",
            "emulation.ris.layer": {"0": _GREETS, "1": {**_READS, "line": "tcp"}},
        },
        {"ris.layer.0": 30, "ris.layer.1": 56, "sdr": 380},
    ),
    "analyzer": (
        {
            **_TWO_RX,
            **_TWO_TX,
            "radios": {},
            "analyzers.vna": {"driver": "sim", "tx": 1, "rx": 1},
            "simulation.analyzer": {"sweep_s": 0.001, "noise_db": -120},
            "switches.senders": {"driver": "sim", "side": "tx", "ports": 2},
            "switches.listeners": {"driver": "sim", "side": "rx", "ports": 2},
            "emulation.senders.dialect": "mini-circuits",
            "emulation.ris": _READS,
        },
        {"ris": 56, "vna": 800, "senders": 160, "listeners": 220},
    ),
    "remote": ({"emulation.ris": _NODE, "emulation.sdr": _NODE}, {"ris": 36, "sdr": 56}),
    "served": ({**_PANEL, "emulation.ris": {"boot_s": _BOOT_S}}, {"ris": 32, "sdr": 380}),
}


def bench_of(rig: str, seed: int) -> Document:
    """The simulated bench of a rig, with no faults yet. The seed picks the room and the dialect."""
    changes = {**RIGS[rig][0], "simulation.seed": seed}
    if rig == "analyzer":
        changes["emulation.vna.dialect"] = list(DIALECTS)[seed % len(DIALECTS)]
    return Document(_BASE, rig, Path()).changed(changes)


def faults_of(rig: str, seed: int) -> dict[str, Any]:
    """Overrides that strike random devices at random exchanges, sometimes twice running."""
    rng, exchanges = stream(seed, "faults"), RIGS[rig][1]
    changes: dict[str, Any] = {}
    for _ in range(_FAULTS_PER_RUN):
        device = str(rng.choice(list(exchanges)))
        kinds = _KINDS | ({"overflow": 4} if device == "sdr" and rig != "remote" else {})
        kind = str(rng.choice([kind for kind, weight in kinds.items() for _ in range(weight)]))
        first = int(rng.integers(1, (40 if kind == "overflow" else exchanges[device]) + 1))
        table = changes.setdefault(
            f"emulation.{device}.faults",
            {"seed": seed, "late_s": rng.uniform(0.1, 0.6), "away_s": rng.uniform(0, 0.3)},
        )
        table.setdefault(kind, []).extend(range(first, first + int(rng.choice([1, 1, 2]))))
    return changes
