"""What `fit`, `calibrate`, `verify` and `channels` refuse, and a bench under an unusable twin."""

from pathlib import Path

import numpy as np
import pytest

import hil
from hil import calibration
from hil.calibration.fitting.data import Part, parts
from hil.calibration.fitting.scoring import nmse_db
from hil.channels.bench import BenchChannel
from hil.common.errors import InputError, RunError
from hil.sounding.campaign import CalibrationSettings
from tests.small import SMALL_BENCH

NOISE = Path(SMALL_BENCH).with_name("noise.csv")
AFFINE = {"calibration.model": "affine"}
LARGE = {"surfaces.ris.rows": 16, "surfaces.ris.cols": 16}


@pytest.fixture(scope="module")
def usable(tmp_path_factory):
    """Fitted to barely enough probes, so that its error on them is far below its true error."""
    return hil.calibrate(SMALL_BENCH, 70, overrides=AFFINE, out=tmp_path_factory.mktemp("twin"))


@pytest.fixture(scope="module")
def unusable(tmp_path_factory):
    out = tmp_path_factory.mktemp("unusable")
    with pytest.raises(RunError, match=r"does not beat the mean.*few for 256 cells.*are kept"):
        hil.calibrate(SMALL_BENCH, 40, overrides=AFFINE | LARGE, out=out)
    return out


def test_a_log_of_noise_scores_0_db_and_fails_with_its_measurements_kept(tmp_path):
    with pytest.raises(RunError, match=r"no usable twin.*do not follow the patterns"):
        hil.fit(NOISE, out=tmp_path)
    run = hil.Run.open(tmp_path)
    assert (run.record["status"], run["twin"]["usable"]) == ("failed", False)
    assert 0 < run["twin"]["nmse_db"] < 2  # what a fit takes from noise only adds error
    tried = run["twin"]["candidates"]  # on 20 validation patterns, whose spread is theirs alone
    assert tried["affine"] == pytest.approx(tried["mean"], abs=0.5)
    assert tried["mean"] == pytest.approx(0, abs=2)
    assert len(calibration.Measurements.load(tmp_path / "measurements.h5")) == 200
    assert "does not beat the mean" in run.report.read_text(encoding="utf-8")


def test_an_unusable_twin_is_not_verified_updated_or_passed_by_resuming(unusable, tmp_path):
    assert calibration.Measurements.load(unusable / "measurements.h5").patterns == 40
    with pytest.raises(RunError, match="no usable twin"):
        hil.verify(unusable, SMALL_BENCH, overrides=LARGE)
    with pytest.raises(RunError, match="calibrate without --twin"):
        hil.calibrate(SMALL_BENCH, 40, start=unusable, overrides=LARGE, out=tmp_path)
    with pytest.raises(RunError, match="no usable twin"):
        hil.calibrate(SMALL_BENCH, 40, overrides=AFFINE | LARGE, out=unusable, resume=True)


def test_drift_is_found_under_an_unusable_twin(unusable):
    def verdict(changes):
        with hil.Bench(SMALL_BENCH, LARGE | changes, opening="check") as bench:
            return BenchChannel(bench, calibration.load_twin(unusable)).verdict

    still = verdict({})
    assert not still.stale()
    assert verdict({"simulation.seed": 5}).stale()
    slightly = verdict({"simulation.room.ricean_k_db": -4})
    assert still.change_db < -22 < slightly.change_db < -10
    assert slightly.stale()


def test_verify_scores_patterns_that_tuned_nothing(usable):
    twin, found = calibration.load_twin(usable.path), hil.verify(usable.path, SMALL_BENCH)
    on_fitted_db = nmse_db(twin.references.response, twin.predict(twin.references.codes))
    assert (found["stale"], found["held_out_probes"]) == (False, 7)
    assert found["nmse_db"] == pytest.approx(twin.scores.nmse_db, abs=1)
    assert found["nmse_db"] > on_fitted_db + 3


def test_an_analyzers_twin_meets_the_radio_on_no_held_out_pattern():
    changes = {"analyzers.vna": {"driver": "sim", "tx": 2, "rx": 2}}
    with hil.Bench(SMALL_BENCH, changes, opening="both") as bench:
        settings = CalibrationSettings(probes=100, model="affine")
        twin, sounding = hil.calibrate_bench(bench, settings)
    probes = sounding.measurements
    held = probes.codes["ris"][parts(100)[probes.pattern] == Part.HELD_OUT]
    assert twin.references.noise_power != probes.noise_power  # the radio took them again
    assert not (held[:, None] == twin.references.codes["ris"]).all((2, 3, 4)).any()


@pytest.mark.parametrize(
    ("probes", "overrides"),
    [
        (100, {"calibration.probes": 200}),
        (100, {"Calibration": {"Probes": 200}}),
        (100, {"calibration.max_probes": 200}),
        (None, {"calibration.probes": 100, "calibration.max_probes": 200}),
        (100, {"emulation.ris.latency_s": 1}),
        (100, {"link.bandwidth_hz": 1e6}),
    ],
)
def test_calibrate_refuses_a_setting_that_cannot_act(probes, overrides, tmp_path):
    with pytest.raises(InputError, match="would have no effect"):
        hil.calibrate(SMALL_BENCH, probes, overrides=overrides, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_update_refuses_another_model(usable, tmp_path):
    other = {"calibration.model": "uncoupled"}
    with pytest.raises(InputError, match="keeps the older twin's model, affine"):
        hil.calibrate(SMALL_BENCH, 40, start=usable.path, overrides=other, out=tmp_path)


@pytest.mark.parametrize("key", ["emulation.ris.latency_s", "calibration.probes", "fading.snr_db"])
def test_verify_and_channels_refuse_a_setting_that_cannot_act(key, usable, tmp_path):
    with pytest.raises(InputError, match=f"{key} would have no effect"):
        hil.verify(usable.path, SMALL_BENCH, overrides={key: 30})
    with pytest.raises(InputError, match=f"{key} would have no effect"):
        hil.record_channels(SMALL_BENCH, 2, overrides={key: 30}, out=tmp_path)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".csv", {"tx_ports": "2"}),
        (".csv", {"gap_m": 0.05, "surface": "4x4"}),
        (".npz", {"rx_ports": "3"}),
        (".npz", {"power_column": "rssi"}),
    ],
)
def test_fit_refuses_an_option_that_cannot_act(suffix, options, tmp_path):
    arrays = tmp_path / "log.npz"
    np.savez(arrays, codes=np.zeros((30, 4, 4), int), response=np.ones(30, complex))
    with pytest.raises(InputError, match="would have no effect"):
        hil.fit(NOISE if suffix == ".csv" else arrays, out=tmp_path / "run", **options)
