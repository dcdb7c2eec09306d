"""Whatever needs only power runs on a meter, and the rest is refused before a device opens."""

import numpy as np
import pytest

import hil
from hil.calibration import load_twin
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
