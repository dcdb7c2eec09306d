"""What format version 2 stored must open, whole, in every later release. Never regenerate it."""

from pathlib import Path

import numpy as np
import pytest

import hil
from hil import calibration
from hil.calibration.journal import read_journal
from hil.report.page import write_report

STORED = Path(__file__).parent / "version-2"


@pytest.mark.parametrize("name", ["run", "power-twin", "angle-twin"])
def test_a_twin_predicts_as_it_did(name):
    twin = calibration.load_twin(STORED / name)
    probes = calibration.Measurements.load(STORED / name / "measurements.h5").rows(
        slice(0, 200, 13)
    )
    with np.load(STORED / "predictions.npz") as then:
        predicted = twin.predict(probes.codes, probes.at or None)
        assert predicted == pytest.approx(then[name], abs=1e-4 * float(np.abs(then[name]).max()))
        if name == "power-twin":
            assert twin.uncertainty_db(probes.codes) == pytest.approx(then["uncertainty"], rel=0.02)


def test_a_scan_and_its_journal_keep_their_positions():
    scan = calibration.Measurements.load(STORED / "scan" / "measurements.h5")
    journal = read_journal(STORED / "measurements.journal")
    assert (len(scan), len(journal)) == (23 * 21, 9)
    assert np.unique(scan.at["azimuth_deg"]).tolist() == list(range(-60, 61, 6))
    assert (journal.at["azimuth_deg"] == scan.at["azimuth_deg"][:9]).all()
    assert (journal.response == scan.response[:9]).all()


@pytest.mark.parametrize("name", ["scan", "focus"])
def test_a_daily_run_is_drawn_again_and_gives_its_pattern(name, tmp_path):
    then = hil.Run.open(STORED / name)
    assert "<img" in write_report(then, tmp_path / "report.html").read_text(encoding="utf-8")
    pattern = then["best"]["pattern"] if name == "scan" else then["pattern"]
    assert hil.set_pattern(STORED / "meter.toml", then.path)["pattern"] == pattern


def test_the_model_runs_again(tmp_path):
    then = hil.Run.open(STORED / "run")
    now = hil.infer(then.path, STORED / "bench.toml", out=tmp_path)
    assert then["accuracy"]["over_the_air"] > 0.85
    assert now["accuracy"] == pytest.approx(then["accuracy"], abs=0.02)
