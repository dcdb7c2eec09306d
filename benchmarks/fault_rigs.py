"""The benches of the fault runs, and the faults and the signal that each seed gives them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hil.bench.file import DEVICE_TABLES
from hil.common.seeds import stream
from hil.config import Document
from hil.drivers.instruments.dialects import DIALECTS
from hil.drivers.instruments.generator import GENERATOR_DIALECTS
from hil.drivers.instruments.spectrum_dialects import SPECTRUM_DIALECTS

LEASE_S = 1.0
TOUR_DEG = (-20.0, 35.0, -5.0, 10.0, 20.0)  # a turntable visits these, and sounding follows
_FAULTS_PER_RUN = 3
# How often each kind is drawn, relative to the others.
_KINDS = {"drop": 4, "late": 4, "split": 4, "garble": 4, "unplug": 4, "reboot": 4, "die": 1}
_STOPS = {"SIGTSTP": 4, "SIGTTIN": 1, "SIGTTOU": 1}
_SIGNALS = {"": 3, **_STOPS, "SIGINT": 1, "SIGTERM": 1, "SIGQUIT": 1}
_STOP_S = (0.3, 1.5)  # longer than the timeouts, and sometimes than a node's lease
_ONLY_STOPPED = 0.2  # of the stopped runs have no fault, and so must survive
_BOOT_S = 0.15

_BASE: dict[str, Any] = {
    "bench": {"frequency_hz": 5.53e9},
    "link": {"tones": 2},
    "antennas": {"tx_m": [[0.5, -0.4, 0.0]], "rx_m": [[0.7, 0.4, 0.1]], "gain_dbi": 6},
    "surfaces": {"ris": {"driver": "sim", "rows": 6, "cols": 6, "bits": 2}},
    "radios": {"sdr": {"driver": "sim"}},
    # The radio's leakage and carrier offset are the default ones. The drift is ten times it.
    "simulation": {
        "room": {"drift_deg_per_min": 10, "max_age_s": 0, "clusters": 2},
        "surface": {"coupling_norm": 0},  # it costs time, and no driver can tell
    },
}
_PANEL = {"surfaces.ris.rows": 16, "surfaces.ris.cols": 16, "surfaces.ris.bits": 1}
_TWO_RX = {"antennas.rx_m": [[0.7, 0.4, 0.1], [0.7, 0.1, -0.2]]}
_TWO_TX = {"antennas.tx_m": [[0.5, -0.4, 0.0], [0.5, -0.1, 0.2]]}
_GREETS = {"greeting": "ready\n", "boot_s": _BOOT_S}
_READS = {"query": "?\n", "query_prefix": "=", "prefix": "S"}
_NODE = {"driver": "remote", "lease_s": LEASE_S}
# One magnitude must tell 24 patterns apart, so the meter is quiet and the drift is the default.
_METER = {
    "radios": {},
    "link": {},
    "meters.ear": {"driver": "sim"},
    "simulation.meter": {"noise_db": 0.002, "floor_dbm": -150},
    "simulation.room.drift_deg_per_min": 1,
    "emulation.ris": _READS,
}
_GENERATOR = {**_METER, "sources.tone": {"driver": "sim"}, "emulation.tone": {"left_on": True}}


@dataclass(frozen=True)
class Rig:
    """A bench of the fault runs. Its one surface is called `ris`."""

    title: str
    changes: dict[str, Any]  # to the base
    exchanges: dict[str, int]  # about how many each emulator has in a clean run
    on_nodes: bool = False  # each device is reached through a node of its own


@dataclass(frozen=True)
class Signal:
    """Sent to the client in the middle of one exchange of one emulator."""

    name: str
    device: str
    exchange: int
    stop_s: float = 0.0  # how long a client that it stops stays stopped


RIGS = {
    "opensourceris-1.1": Rig(
        "OpenSourceRIS 1.1 on a pty, Pluto",
        {**_PANEL, "emulation.ris": {"boot_s": _BOOT_S}},
        {"ris": 32, "sdr": 300},
    ),
    "opensourceris-1.0": Rig(
        "OpenSourceRIS 1.0 on a socket, Pluto",
        {**_PANEL, "emulation.ris": {"boot_s": _BOOT_S, "firmware": "1.0", "line": "socket"}},
        {"ris": 32, "sdr": 300},
    ),
    "openris": Rig(
        "OpenRIS with two tiles, Pluto",
        {**_PANEL, "surfaces.ris.cols": 32, "emulation.ris.driver": "openris"},
        {"ris": 60, "sdr": 300},
    ),
    "template-greeting": Rig(
        "template board with a greeting, AD9361",
        {**_TWO_RX, "radios.sdr.rx": 2, "emulation.ris": _GREETS},
        {"ris": 30, "sdr": 320},
    ),
    "template-query": Rig(
        "template board with a query over VISA, Pluto",
        {"emulation.ris": {**_READS, "line": "visa"}},
        {"ris": 56, "sdr": 300},
    ),
    "stack": Rig(
        "stack of two boards, FMCOMMS5",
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
    "analyzer": Rig(
        "analyzer in each dialect, two switches",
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
    "spectrum": Rig(
        "generator and spectrum analyzer, each in each dialect",
        _GENERATOR,
        {"ris": 72, "tone": 140, "ear": 300},
    ),
    "query": Rig(
        "query meter, a transmitter that is not ours",
        {**_METER, "emulation.ear.driver": "query"},
        {"ris": 72, "ear": 38},
    ),
    "turntable": Rig(
        "turntable, generator and query meter",
        {
            **_GENERATOR,
            "emulation.ear.driver": "query",
            "positioners.table": {"driver": "sim", "moves": "surface"},
            "emulation.table.home": "HOME",
        },
        {"ris": 72, "tone": 140, "table": 17},
    ),
    "remote": Rig(
        "two faulty nodes", {"emulation.ris": _NODE, "emulation.sdr": _NODE}, {"ris": 36, "sdr": 56}
    ),
    "served": Rig(
        "two nodes that serve a faulty board and Pluto",
        {**_PANEL, "emulation.ris": {"boot_s": _BOOT_S}},
        {"ris": 32, "sdr": 380},
        on_nodes=True,
    ),
    "usrp": Rig(
        "template board with a query, USRP",
        {"emulation.ris": _READS, "emulation.sdr.driver": "usrp"},
        {"ris": 56, "sdr": 380},
    ),
}


def bench_of(rig: str, seed: int) -> Document:
    """The simulated bench of a rig, with no faults yet. The seed picks the room and the dialect."""
    changes = {**RIGS[rig].changes, "simulation.seed": seed}
    if rig == "analyzer":
        changes["emulation.vna.dialect"] = str(stream(seed, "dialect").choice(list(DIALECTS)))
    if rig == "spectrum":
        for name, dialects in (("ear", SPECTRUM_DIALECTS), ("tone", GENERATOR_DIALECTS)):
            changes[f"emulation.{name}.dialect"] = str(stream(seed, name).choice(list(dialects)))
    return Document(_BASE, rig, Path()).changed(changes)


def impatient(document: Document) -> Document:
    """The bench with short timeouts, so that a run spends little time waiting."""
    changes: dict[str, Any] = {}
    for heading in DEVICE_TABLES.values():
        for name, table in document.tables.get(heading, {}).items():
            place = f"{heading}.{name}" + ".common" * (table["driver"] == "stack")
            changes[f"{place}.timeout_s"] = 4.0 if table["driver"] == "remote" else 0.25
            if table["driver"] == "turntable":
                changes[f"{place}.move_timeout_s"] = 1.0
            if table["driver"] in ("template", "stack"):
                changes[f"{place}.boot_s"] = 0.25 * ("greeting" in table)
    return document.changed(changes)


def plan_of(rig: str, seed: int) -> tuple[dict[str, Any], Signal | None]:
    """A seed's faults, as overrides of the bench, and its signal if it has one."""
    rng, exchanges = stream(seed, "signal"), RIGS[rig].exchanges
    name, device = _draw(rng, _SIGNALS), str(rng.choice(list(exchanges)))
    exchange = int(rng.integers(1, exchanges[device] + 1))
    if name not in _STOPS:
        return _faults_of(rig, seed), Signal(name, device, exchange) if name else None
    stop = Signal(name, device, exchange, rng.uniform(*_STOP_S))
    return {} if rng.random() < _ONLY_STOPPED else _faults_of(rig, seed), stop


def _draw(rng: np.random.Generator, weights: dict[str, int]) -> str:
    return str(rng.choice([name for name, weight in weights.items() for _ in range(weight)]))


def _faults_of(rig: str, seed: int) -> dict[str, Any]:
    """Overrides that strike random devices at random exchanges, sometimes twice running."""
    rng, exchanges = stream(seed, "faults"), RIGS[rig].exchanges
    changes: dict[str, Any] = {}
    for _ in range(_FAULTS_PER_RUN):
        device = str(rng.choice(list(exchanges)))
        kinds = _KINDS | ({"overflow": 4} if device == "sdr" and rig != "remote" else {})
        if device == "sdr" and rig == "usrp":
            kinds |= {"underflow": 4, "late_burst": 4, "late_capture": 4}
        kind = _draw(rng, kinds)
        first = int(rng.integers(1, (40 if kind not in _KINDS else exchanges[device]) + 1))
        table = changes.setdefault(
            f"emulation.{device}.faults",
            {"seed": seed, "late_s": rng.uniform(0.1, 0.6), "away_s": rng.uniform(0, 0.3)},
        )
        table.setdefault(kind, []).extend(range(first, first + int(rng.choice([1, 1, 2]))))
    return changes
