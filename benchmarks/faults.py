"""`python -m benchmarks.faults [--runs 200]`: seeded faults under `hil.sound`, judged from outside.

Each run sounds an emulated bench through the real drivers. What reached its journal is compared
with the simulated room's own response to the codes that were filed.
"""

import argparse
import json
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fault_rigs import LEASE_S, RIGS, bench_of, faults_of
from calibration.journal import read_journal
from drivers.errors import RunError
from drivers.seeds import stream
from hil.bench import Bench
from hil.config import Document
from hil.emulate import Emulation
from hil.node import Node
from hil.sounding.probes import sound

PROBES = 24
DEADLINE_S = 90.0
_CANDIDATES = 200
_TOLERANCE = 0.2  # of the distance between the two nearest patterns
FAILURES = ("unnamed", "wrong", "hung", "left_on")


@dataclass
class Outcome:
    """One run. `worst` is its largest error, over the distance between the nearest patterns."""

    seed: int
    rig: str
    survived: bool = False
    named: bool = False  # it ended in an error that names a device
    unnamed: bool = False  # in any other, or short of probes
    wrong: bool = False
    hung: bool = False
    left_on: bool = False
    probes: int = 0
    worst: float = 0.0
    took_s: float = 0.0
    error: str = ""
    struck: dict[str, int] = field(default_factory=dict)


def run(seed: int, rig: str | None = None, overrides: dict[str, Any] | None = None) -> Outcome:
    """One seeded run. `overrides` change the bench, and replace the seed's faults."""
    outcome = Outcome(seed, rig := rig or list(RIGS)[seed % len(RIGS)])
    changes = faults_of(rig, seed) if overrides is None else overrides
    with ExitStack() as stack:
        journal = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "probes"
        emulation = stack.enter_context(Emulation(bench_of(rig, seed), changes))
        codes, spacing = _far_apart(emulation, seed)
        opened = threading.Event()

        def attempt() -> None:
            try:
                document = _impatient(emulation.document)
                with Bench(_on_nodes(document, stack) if rig == "served" else document) as bench:
                    opened.set()
                    outcome.survived = len(sound(bench, codes, journal)) == PROBES
            except Exception as error:
                outcome.survived, outcome.error = False, f"{type(error).__name__}: {error}"
                names = "|".join(emulation.devices)
                outcome.named = isinstance(error, RunError) and bool(
                    re.match(rf"({names})\b", str(error))
                )

        started_s = time.monotonic()
        (thread := threading.Thread(target=attempt, daemon=True)).start()
        thread.join(DEADLINE_S)
        outcome.took_s, outcome.hung = time.monotonic() - started_s, thread.is_alive()
        outcome.unnamed = not (outcome.survived or outcome.named or outcome.hung)
        outcome.left_on = _left_on(emulation, opened.is_set())
        if journal.exists() and len(filed := read_journal(journal)):
            outcome.probes = len(filed)
            outcome.worst = _worst_error(emulation, filed.codes["ris"], filed.response) / spacing
            outcome.wrong = not outcome.worst < _TOLERANCE
        parts = [p for e in emulation.emulators.values() for p in getattr(e, "boards", [e])]
        outcome.struck = dict(sum((part.faults.struck for part in parts), Counter[str]()))
    return outcome


def _truth(emulation: Emulation, codes: np.ndarray) -> np.ndarray:
    """The room's response `[n, values]`, with no device in between."""
    tones_hz = np.array(Bench(emulation.document).layout.tones_hz)
    return np.array([emulation.world.room.response({"ris": c}, tones_hz).ravel() for c in codes])


def _far_apart(emulation: Emulation, seed: int) -> tuple[np.ndarray, float]:
    """Patterns far from each other, from a reset board's and from a null; and how far at least."""
    spec = emulation.devices["ris"].spec
    codes = stream(seed, "patterns").integers(spec.levels, size=(_CANDIDATES, *spec.shape))
    codes[0] = 0
    truth, chosen, spacing = _truth(emulation, codes), [], 0.0
    nearest = np.minimum(*(np.linalg.norm(truth - at, axis=1) for at in (truth[0], 0)))
    for _ in range(PROBES):
        chosen.append(index := int(nearest.argmax()))
        spacing = float(nearest[index])
        nearest = np.minimum(nearest, np.linalg.norm(truth - truth[index], axis=1))
    return codes[chosen], spacing


def _worst_error(emulation: Emulation, codes: np.ndarray, response: np.ndarray) -> float:
    """The largest distance from the truth, once each tone's and port's fixed gain is taken out."""
    truth, measured = _truth(emulation, codes), response.reshape(len(codes), -1)
    ratios = measured / truth
    gains = np.median(ratios.real, axis=0) + 1j * np.median(ratios.imag, axis=0)
    return float(np.linalg.norm(measured / gains - truth, axis=1).max())


def _left_on(emulation: Emulation, opened: bool) -> bool:
    """Whether a transmitter that is not dead stays on, after a node has had time to mute it."""

    def is_on(name: str) -> bool:
        emulator = emulation.emulators[name]
        chips = emulator.board.chips if opened and hasattr(emulator, "board") else []
        on = emulation.devices[name].radiating or any(chip.sending for chip in chips)
        return on and not emulator.faults.struck["die"]

    emitters = [name for name, device in emulation.devices.items() if hasattr(device, "radiating")]
    deadline_s = time.monotonic() + 3 * LEASE_S
    while (on := any(map(is_on, emitters))) and time.monotonic() < deadline_s:
        time.sleep(0.02)
    return on


def _impatient(document: Document) -> Document:
    """The bench with short timeouts, so that a run spends little time waiting."""
    changes: dict[str, Any] = {}
    for heading in ("surfaces", "radios", "analyzers", "switches"):
        for name, table in document.tables.get(heading, {}).items():
            place = f"{heading}.{name}" + ".common" * (table["driver"] == "stack")
            changes[f"{place}.timeout_s"] = 4.0 if table["driver"] == "remote" else 0.25
            if table["driver"] in ("template", "stack"):
                changes[f"{place}.boot_s"] = 0.25 * ("greeting" in table)
    return document.changed(changes)


def _on_nodes(document: Document, stack: ExitStack) -> Document:
    """The bench as a client sees it when each device has a node of its own."""
    tables: dict[str, Any] = {}
    for name in ("ris", "sdr"):
        node = Node(document, listen="127.0.0.1:0", only=[name], lease_s=LEASE_S)
        tables |= stack.enter_context(node).tables()
    return Document(tables, document.name, document.folder)


def tally(outcomes: list[Outcome]) -> dict[str, int]:
    """How many runs ended in each way."""
    keys = ("survived", "named", *FAILURES, "probes")
    return {"runs": len(outcomes)} | {k: sum(getattr(o, k) for o in outcomes) for k in keys}


def main(arguments: list[str] | None = None) -> int:
    """Print each run on stderr and the counts as JSON. The status is 1 if any run failed."""
    parser = argparse.ArgumentParser("python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first run's seed")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    options, outcomes = parser.parse_args(arguments), []
    if min(options.runs, options.jobs) < 1 or options.first < 0:
        parser.error("--runs and --jobs are at least 1, and --first at least 0")
    with ProcessPoolExecutor(options.jobs) as pool:
        for outcome in pool.map(run, range(options.first, options.first + options.runs)):
            outcomes.append(outcome)
            print(json.dumps(asdict(outcome)), file=sys.stderr, flush=True)
    figures = {
        "all": (total := tally(outcomes)),
        "rigs": {rig: tally([o for o in outcomes if o.rig == rig]) for rig in RIGS},
        "struck": sum((Counter(o.struck) for o in outcomes), Counter[str]()),
        "worst_error": max(o.worst for o in outcomes),
        "longest_s": max(o.took_s for o in outcomes),
    }
    print(json.dumps(figures, indent=2))
    return int(any(total[key] for key in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
