"""Whatever needs only power runs on a meter, and the rest is refused before a device opens."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import hil
from hil.calibration import load_twin
from tests.diffractive import rig as diffractive
from tests.meters.rig import FOREIGN, SMALL, patterns

SURFACES_ALONE = SMALL.changed(FOREIGN | {"meters": {}})


@pytest.fixture(autouse=True)
def no_reports(mocker):
    mocker.patch("hil.loop.twin_commands.reported", lambda run: run)


def test_calibrate_verify_and_focus(tmp_path):
    run = hil.calibrate(
        SMALL, 160, overrides={"calibration.model": "affine"}, out=tmp_path / "twin"
    )
    assert run["twin"]["nmse_db"] < -10
    assert set(run["provenance"]["devices"]) == {"ris", "tone", "ear"}
    with hil.Bench(SMALL, opening="test") as bench:
        measured = hil.sound(bench, codes := patterns(20)).response
    predicted = load_twin(run.path).predict(codes)
    assert np.mean(abs(predicted) ** 2) == pytest.approx(np.mean(abs(measured) ** 2), rel=0.2)
    assert not hil.verify(run.path, SMALL.changed(FOREIGN))["stale"]
    focused = hil.run(
        "focus",
        SMALL,
        twin=run.path,
        overrides={"training.epochs": 30},
        out=tmp_path / "focus",
        report=False,
    )
    power_db = focused[focused["metric"]]
    assert power_db["over_the_air"] > power_db["scrambled"] + 5
    bench_use = focused["bench"]
    assert bench_use["estimated_time_s"] == pytest.approx(bench_use["time_s"], rel=0.5)
    search = {"trainer": "greedy", "epochs": 0, "polish_sweeps": 0, "bench_steps": 60}
    options = {"twin": run.path, "overrides": {"training": search}, "report": False}
    searched = hil.run("focus", SMALL.changed(FOREIGN), out=tmp_path / "search", **options)
    assert searched[searched["metric"]]["over_the_air"] > power_db["scrambled"] + 4


def test_a_diffractive_network_reads_its_detectors_through_a_switch(tmp_path):
    digits = load_digits(n_class=4)
    np.savez(tmp_path / "four.npz", x=digits.images, y=digits.target)
    overrides = diffractive.TRAINING | {
        "radios": {},
        "meters.ear": {"driver": "sim"},
        "switches.mux": {"driver": "sim", "side": "rx", "ports": 4},
        "data": {"name": "four.npz", "test_samples": 60},
        "experiment.digital": False,
        "training.epochs": 10,
        "calibration": {"probes": 600, "model": "uncoupled"},
    }
    options = {"data_dir": tmp_path, "out": tmp_path / "run", "report": False}
    run = hil.run("d2nn-bench", diffractive.BENCH, overrides=overrides, **options)
    assert run["accuracy"]["over_the_air"] > 0.5  # chance is a quarter


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (lambda out: hil.run("ota-linear", SMALL, out=out), "reads no phase"),
        (lambda out: hil.record_channels(SMALL, out=out), "reads no phase"),
        (lambda out: hil.record_channels(SURFACES_ALONE, out=out), "nothing to measure with"),
        (lambda out: hil.calibrate(SURFACES_ALONE, out=out), "nothing to measure with"),
        (lambda out: hil.run("focus", SURFACES_ALONE, out=out), "nothing to measure with"),
        (lambda out: hil.verify(out, SURFACES_ALONE), "nothing to measure with"),
    ],
)
def test_refusals_open_nothing(command, cause, tmp_path, mocker):
    opened = mocker.spy(hil.Bench, "open")
    with pytest.raises(hil.InputError, match=cause):
        command(tmp_path / "out")
    assert not opened.called
    assert not (tmp_path / "out").exists()
