"""Predicting, designing beams and reporting with a twin over positions."""

import numpy as np
import pytest

import hil
from benchmarks.positions import bench_of
from hil.calibration import design_beams
from hil.calibration.models import Affine
from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.seeds import stream
from hil.report import facts
from tests.positions.small import SMALL

CODES = stream(0, "codes").integers(2, size=(3, 1, 8, 8))
AT = {"azimuth_deg": 70.0, "elevation_deg": 5.0}


def test_one_position_serves_all_patterns_and_one_pattern_all_positions(turntable_twin):
    azimuths = [60.0, 70.0, 99.5]
    each = turntable_twin.predict(CODES, AT | {"azimuth_deg": azimuths})
    assert each.shape == (3, 1, 1, 1)
    assert turntable_twin.predict(CODES, AT)[1] == pytest.approx(each[1], rel=1e-4)
    swept = turntable_twin.predict(CODES[2:], AT | {"azimuth_deg": azimuths})
    assert swept[2] == pytest.approx(each[2], rel=1e-4)


@pytest.mark.parametrize(
    ("at", "message"),
    [
        (None, "varies with position"),
        ({"azimuth_deg": 70}, "elevation_deg"),
        (AT | {"range_m": 1}, "knows no range_m"),
        (AT | {"azimuth_deg": [1, 2]}, "3 patterns and 2 positions"),
        (AT | {"azimuth_deg": np.nan}, "finite"),
        (AT | {"azimuth_deg": "left"}, "must hold numbers"),
    ],
)
def test_a_wrong_position_is_named(turntable_twin, at, message):
    with pytest.raises(InputError, match=message):
        turntable_twin.predict(CODES, at)


def test_a_twin_of_one_position_takes_no_angles(turntable_twin):
    fixed = hil.calibration.Twin(
        Affine(turntable_twin.layout), turntable_twin.scores, turntable_twin.references
    )
    with pytest.raises(InputError, match="one position"):
        fixed.predict(CODES, AT)
    with pytest.raises(InputError, match="one position"):
        design_beams(fixed, AT)


def test_what_needs_one_channel_refuses_it(turntable_run, turntable_twin, tmp_path):
    folder = turntable_run.path
    for use in (
        lambda: hil.verify(folder, "sim-ris"),
        lambda: hil.calibrate("sim-ris", start=folder, out=tmp_path / "update"),
        lambda: hil.train("minn-digits", twin=folder, out=tmp_path / "train"),
        lambda: hil.Bench("sim-ris", {"simulation.twin": str(folder)}),
        lambda: hil.TwinChannel(turntable_twin),
    ):
        with pytest.raises(InputError, match="a twin of one position is needed"):
            use()


def test_designed_beams_are_the_strongest_on_the_simulated_bench(turntable_run):
    bench = bench_of(SMALL, 0)
    beams = hil.make_codebook(bench, "63:113:25", 10, twin=turntable_run.path)
    with bench:
        bench.source.transmit()
        for azimuth, beam in zip(beams.azimuth_deg, beams.codes, strict=True):
            bench.move({"azimuth_deg": azimuth - SMALL.zero_deg, "elevation_deg": 10})
            levels_dbm = []
            for codes in (beam, *bench.layout.random_codes(40, stream(0, "rivals"))["ris"]):
                bench.write(codes)
                levels_dbm.append(bench.meter.read())
            # Coherent one-bit cells give 64 (2 / pi)^2 times a random pattern's power: 14 dB.
            random_mw = np.mean(10 ** (np.array(levels_dbm[1:]) / 10))
            assert levels_dbm[0] > 10 * np.log10(random_mw) + 12


def test_beams_keep_a_boards_ties_and_stored_patterns(turntable_twin):
    tied = SurfaceSpec(**turntable_twin.model.spec.model_dump() | {"tied": "columns"})
    beam = design_beams(turntable_twin, AT, surface=tied)[0, 0]
    assert (beam == beam[0]).all()
    assert beam.min() < beam.max()
    best = design_beams(turntable_twin, AT)
    assert (design_beams(turntable_twin, AT, among=np.vstack([CODES, best])) == best).all()
    with pytest.raises(InputError, match="broadside is at azimuth_deg 8"):
        design_beams(turntable_twin, AT | {"azimuth_deg": -30})


def test_a_pitch_that_was_fitted_is_not_reported_as_assumed(turntable_run):
    metrics = turntable_run.metrics | {"provenance": {"assumed": {"pitch_m": 0.027}}}
    rows = facts.tables(metrics)["How the file was read"]
    assert rows == [("pitch", "not stated, so it was fitted")]


def test_the_report_marks_held_out_patterns_and_gives_the_geometry(turntable_run):
    cuts = turntable_run.details["twin"]["beams"]["cuts"]
    assert len(cuts) == SMALL.patterns
    assert sum(cut["held_out"] for cut in cuts) == turntable_run["twin"]["held_out"]
    page = turntable_run.report.read_text(encoding="utf-8")
    assert "broadside at 8" in page
    assert "cannot tell apart" in page
    assert page.count("<img") == 3
