"""Sounding a bench until its twin is good enough."""

import pytest

import hil
from hil.calibration import Measurements
from hil.calibration.fitting.data import Part, parts
from hil.common.errors import RunError
from hil.sounding.campaign import CalibrationSettings, sound_to_floor
from tests.link.rig import echoing
from tests.simulation import rig
from tests.small import SMALL_BENCH

AFFINE_BENCH = {"simulation.surface.coupling_norm": 0, "surfaces.ris.bits": 1}


def test_sounding_stops_at_the_noise_floor(tmp_path):
    settings = AFFINE_BENCH | {"calibration.max_probes": 2000, "radios.sdr.tx_gain_db": -35}
    run = hil.calibrate(SMALL_BENCH, overrides=settings, out=tmp_path)
    twin = run["twin"]
    assert run["sounding"]["stopped_at"] == "noise floor"
    assert twin["probes"] <= 1000
    assert twin["nmse_db"] == pytest.approx(twin["noise_floor_db"], abs=2)


def test_an_exact_number_of_probes_is_taken_and_stored(tmp_path):
    settings = AFFINE_BENCH | {"calibration.design": "orthogonal"}
    run = hil.calibrate(SMALL_BENCH, 400, overrides=settings, out=tmp_path)
    assert Measurements.load(tmp_path / "measurements.h5").patterns == 400
    assert run["bench"]["surface_writes"] <= 500
    sizes, errors_db = zip(*run["twin"]["curve"], strict=True)
    assert sizes == (100, 200, 400)
    assert max(errors_db) < -30


def test_references_take_out_a_drifting_phase(tmp_path):
    drifting = {"simulation.radio.phase_walk_deg": 15, "calibration.model": "affine"}
    run = hil.calibrate(SMALL_BENCH, 300, overrides=AFFINE_BENCH | drifting, out=tmp_path)
    probes = Measurements.load(tmp_path / "measurements.h5")
    assert abs(probes.drift - probes.drift.mean()).max() > 0.1
    assert run["twin"]["nmse_db"] < -26


def test_a_surface_that_does_nothing_is_diagnosed_and_the_probes_are_kept(tmp_path):
    dead = {"simulation.surface.stuck_fraction": 1}
    with pytest.raises(RunError, match="does not move the channel"):
        hil.calibrate(SMALL_BENCH, 200, overrides=dead, out=tmp_path)
    assert hil.Run.open(tmp_path).record["status"] == "failed"
    assert (tmp_path / "measurements.journal").stat().st_size > 1000


def test_held_out_patterns_do_not_steer_the_sounding():
    settings, still = CalibrationSettings(max_probes=800, model="affine by state"), echoing(0)
    analyzer = {"radios": {}, "analyzers.vna": {"driver": "sim", "tx": 1, "rx": 1}, "link.tones": 1}
    analyzer["simulation.analyzer.noise_db"] = -70
    patterns = settings.patterns(rig.bench(analyzer).layout, 0)["ris"]
    held_out = {codes.tobytes() for codes in patterns[parts(800) == Part.HELD_OUT]}

    def spoiled(codes, offsets_hz):
        return still(codes, offsets_hz) * (-1 if codes["ris"].tobytes() in held_out else 1)

    ends = []
    for room in (still, spoiled):
        with rig.bench(analyzer, room=room) as bench:
            sounding = sound_to_floor(bench, settings, 0)
        ends.append((sounding.stopped_at, sounding.measurements.patterns))
    assert ends[0] == ends[1]
    assert ends[0][0] == "noise floor"
