"""Whole runs on simulated benches with every impairment on, calibrated from power alone."""

import numpy as np
import pytest
import torch

import hil
from hil import config
from hil.calibration import load_twin
from hil.calibration.fitting.fit import fit
from hil.emulate import Emulation
from hil.sounding.campaign import CalibrationSettings, sound_to_floor
from tests.slots import rig


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rig.save_digits(folder := tmp_path_factory.mktemp("slots"))
    return folder


def run(folder, name, changes, bench=rig.BENCH, **options):
    options |= {"data_dir": folder, "out": folder / name, "report": False}
    return hil.run("d2nn-slots", bench, overrides=rig.SETTINGS | changes, **options)


def calibrated(bench, probes, out):
    """An affine twin, without the quick fits that chart a calibration."""
    with hil.Bench(bench, opening="calibrate 0") as opened:
        sounding = sound_to_floor(opened, CalibrationSettings(probes=probes), 0, surveys=False)
    out.mkdir()
    fit(sounding.measurements, "affine", curve=()).save(out)
    return out


@pytest.fixture(scope="module")
def first(folder):
    changes = {"experiment.digital": True, "experiment.controls": ["uncalibrated", "scrambled"]}
    changes |= {"calibration": {"probes": 400, "model": "affine"}, "data.test_samples": 12}
    return run(folder, "first", changes)


def test_the_trained_tables_classify_and_scrambled_ones_do_not(first):
    accuracy = first["accuracy"]
    assert min(accuracy[name] for name in ("over_the_air", "on_the_twin", "digital")) >= 0.9
    assert accuracy["scrambled"] == pytest.approx(1 / 3, abs=0.1)
    assert accuracy["uncalibrated"] > accuracy["scrambled"]  # most of the room is a line of sight


def test_the_cost_of_a_sample_is_reported(first):
    assert first["readings_per_sample"] == 6
    # The simulator takes 6 ms for a write and 20 ms for a reading. Every ninth is a reference.
    assert first["time_per_sample_s"] == pytest.approx(6 * 0.026 * 9 / 8, rel=0.1)
    assert first["bench"]["estimated_time_s"] == pytest.approx(first["bench"]["time_s"], rel=0.2)


def test_a_score_is_the_sum_of_what_the_meter_read(first):
    """In a room that the twin knows nothing of, and whose response is a closed form."""
    gains = 1e-3 * np.exp(2j * np.pi * np.random.default_rng(0).random(64))
    samples = rig.random_samples(8, 8, count=5)
    system = rig.network(samples)

    def room(codes, offsets_hz):
        return np.full((1, 1, 1), (1 - 2.0 * codes["ris"].ravel()) @ gains)

    quiet = {"simulation.meter": {"noise_db": 0, "floor_dbm": -200}}
    with hil.Bench(rig.BENCH, quiet, room=room) as bench, torch.no_grad():
        air = hil.BenchChannel(bench, load_twin(first.path))
        air.true_level = True
        scores = system(samples, air)
    powers_mw = 0.1 * np.abs((1 - 2.0 * rig.written(system, samples).numpy()) @ gains) ** 2
    np.testing.assert_allclose(scores, powers_mw.reshape(5, 3, 4).sum(2), rtol=1e-3)


def test_physics_aware_steps_read_the_meter(first, folder):
    steps = {"trainer": "physics-aware", "bench_steps": 2, "batch_size": 16, "epochs": 4}
    result = run(folder, "aware", {"training": steps}, twin=first.path)
    assert result["training"][1]["surface_writes"] >= 2 * 16 * 6
    assert result["accuracy"]["over_the_air"] > 0.7


def test_radios_will_do(folder):
    radios = {"meters": {}, "sources": {}, "radios.sdr": {"driver": "sim", "rx": 2}}
    radios |= {"antennas.rx_m": [[0.7, 0.4, 0.1], [0.7, 0.0, 0.1]], "link.tones": 2}
    bench = rig.BENCH.changed(radios)
    twin = calibrated(bench, 120, folder / "radio twin")
    result = run(folder, "radios", {"model.rx_port": 1}, bench, twin=twin)
    assert result["accuracy"]["over_the_air"] >= 0.9


def test_through_an_opensourceris_and_a_query_meter(folder):
    bench = config.read("sim-meter", "bench").changed({"sources": {}, "positioners": {}})
    twin = calibrated(bench, 1400, folder / "board twin")
    with Emulation(bench, {"emulation.receiver.driver": "query"}) as emulation:
        tables = emulation.document.tables
        result = run(folder, "wired", {}, emulation.document, twin=twin)
    assert tables["surfaces"]["ris"]["driver"] == "opensourceris"
    assert tables["meters"]["receiver"]["driver"] == "query"
    assert result["accuracy"]["over_the_air"] >= 0.8
