"""Twins against the truth, which is the same simulated bench measured again without noise."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import hil
from hil import calibration, config
from hil.calibration.fitting.scoring import nmse_db
from hil.common.seeds import stream
from hil.sounding.campaign import CalibrationSettings, sound_to_floor

Row = dict[str, Any]
Claim = Callable[[Path], Iterator[Row]]

_TRUTH_PATTERNS = 200


@dataclass(frozen=True)
class Case:
    """A preset, sounded by an analyzer whose white noise is `snr_db` below the varying response."""

    preset: str
    probes: int
    snr_db: float
    changes: dict[str, Any] = field(default_factory=dict)
    power_only: bool = False

    def bench(self, seed: int, noise_db: float, opening: str) -> hil.Bench:
        document = config.read(self.preset, "bench")
        radio = document.tables.pop("radios")["sdr"]
        analyzer = {"driver": "sim", "tx": radio.get("tx", 1), "rx": radio.get("rx", 1)}
        changes = {
            "analyzers.vna": analyzer,
            "link.tones": 1,
            "simulation.seed": seed,
            "simulation.analyzer.noise_db": noise_db,
            "simulation.room.max_age_s": 0,
        }
        return hil.Bench(document, changes | self.changes, opening=opening)


def _truth(case: Case, seed: int, after_s: float) -> calibration.Measurements:
    with case.bench(seed, -300, "truth") as bench:
        bench.clock.sleep(after_s)
        return hil.sound(bench, bench.layout.random_codes(_TRUTH_PATTERNS, stream(seed, "truth")))


def measure(case: Case, seeds: Iterable[int], _: Path) -> Iterator[Row]:
    """Each seed's error on patterns that the fit never saw."""
    for seed in seeds:
        noise_db = float(10 * np.log10(_truth(case, seed, 0).response.var(0).mean())) - case.snr_db
        with case.bench(seed, noise_db, "probes") as bench:
            settings = CalibrationSettings(probes=case.probes)
            probes = sound_to_floor(bench, settings, seed, surveys=False).measurements
        # The room drifts while it is sounded, and a static twin describes it halfway through.
        truth = _truth(case, seed, bench.elapsed_s * (1 - _TRUTH_PATTERNS / case.probes) / 2)
        if case.power_only:
            probes = replace(probes, response=np.abs(probes.response), phase="power")
        started_s, cpu_s = time.perf_counter(), time.process_time()
        twin = calibration.fit(probes, seed=seed)
        row = {
            "seed": seed,
            "fit_s": time.perf_counter() - started_s,
            "cpu_s": time.process_time() - cpu_s,
            "model": twin.scores.model,
            "usable": twin.usable,
            "nmse_db": twin.scores.nmse_db,
            "affine_db": twin.scores.candidates["affine"],
            "noise_floor_db": twin.scores.noise_floor_db,
        }
        predicted = twin.predict(truth.codes)
        if case.power_only:
            error_db = np.abs(20 * np.log10(np.abs(predicted / truth.response)))
            yield row | {"median_error_db": float(np.median(error_db))}
        else:
            # Each sounding refers to a pattern of its own, which leaves one common gain open.
            gain = np.vdot(predicted, truth.response) / np.vdot(predicted, predicted)
            yield row | {"error_db": nmse_db(truth.response, gain * predicted)}


_REVERBERANT = {
    "surfaces.sim": {"driver": "sim", "rows": 10, "cols": 10, "bits": 1},
    "simulation.room.ricean_k_db": -30,
    "simulation.room.clusters": 20,
    "simulation.surface.coupling": "dense",
    "simulation.surface.coupling_norm": 0.5,
}
_UNCOUPLED = {"simulation.surface.coupling_norm": 0}

CLAIMS: dict[str, Claim] = {
    "fit-dense": partial(measure, Case("sim-stack", 3000, 45, _REVERBERANT), range(2)),
    "fit-board": partial(measure, Case("sim-ris", 1500, 40, {"link.tones": 4}), range(3)),
    "fit-board-one-tone": partial(measure, Case("sim-ris", 1500, 40), range(3)),
    "fit-stack": partial(measure, Case("sim-stack", 1000, 30), range(10)),
    "fit-power": partial(measure, Case("sim-ris", 2000, 40, _UNCOUPLED, power_only=True), range(3)),
    "fit-power-coupled": partial(measure, Case("sim-ris", 2000, 40, power_only=True), range(1)),
}
