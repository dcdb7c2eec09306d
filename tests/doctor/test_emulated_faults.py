"""Faults that only real drivers meet, and the two commands."""

import json

import pytest
import sigmf
from typer.testing import CliRunner

from hil.bench import Bench
from hil.cli import app
from hil.doctor import diagnose
from hil.emulate import Emulation
from tests.doctor.rig import ANALYZER, PAIR, SWITCHED, faults, only


def invoke(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)])


def test_every_absent_device_is_named_and_the_others_still_answer(tmp_path):
    with Emulation(PAIR, ANALYZER) as emulation:
        emulation.emulators["sdr"].stop()
        diagnosis = diagnose(emulation.document, {"surfaces.ris.port": str(tmp_path / "tty")})
        assert not emulation.radiating
    assert sorted(faults(diagnosis)) == [("answers", "ris"), ("answers", "sdr")]
    advice = {finding.subject: finding.advice for finding in diagnosis.findings}
    assert "check its cable" in advice["sdr"]
    assert str(tmp_path / "tty") in advice["ris"]
    assert advice["vna"] == ""


def test_a_stock_pluto_gets_the_ad9364_steps():
    with Emulation(PAIR, {"emulation.sdr.chip": "ad9363"}) as emulation:
        (failure,) = diagnose(emulation.document).failures
    assert "fw_setenv attr_val ad9364" in failure.advice


def test_a_bench_in_use_is_left_on_the_air():
    with Emulation(PAIR) as emulation, Bench(emulation.document) as owner:
        owner.transmitter.transmit([[0.5] * 64])
        diagnosis = diagnose(emulation.document)
        assert emulation.radiating
    assert ["held by" in finding.advice for finding in diagnosis.findings] == [True, True]


def test_a_stuck_layer_and_a_resetting_board_of_a_stack():
    stack = {
        "surfaces.ris": {"driver": "sim", "layers": 2, "rows": 6, "cols": 6, "bits": 2},
        "surfaces.ris.gap_m": 0.08,
        "antennas.tx_m": [[-0.5, 0.0, 0.0]],
        "radios": {},
        "emulation.ris.layer.0": {"greeting": "up\n", "faults": {"reboot": [10]}, "line": "tcp"},
        "emulation.ris.layer.1": {"stuck": True},
    }
    with Emulation(PAIR, ANALYZER | stack) as emulation:
        diagnosis = diagnose(emulation.document)
    assert faults(diagnosis) == [("write rate", "ris"), ("effect", "ris layer 1")]
    assert "supply" in diagnosis.failures[0].advice


def test_an_analyzer_behind_a_switch_is_left_silent():
    with Emulation(PAIR, ANALYZER | SWITCHED | {"radios": {}}) as emulation:
        diagnosis = diagnose(emulation.document, {"switches.mux.settle_s": 0})
        assert not emulation.radiating
    assert diagnosis.ok, diagnosis.failures
    assert only(diagnosis, "switch").status == "ok"


def test_a_failure_exits_with_1_and_still_prints_its_json():
    result = invoke("doctor", "sim-ris", "--set", "simulation.surface.stuck_fraction=1", "--json")
    data = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (result.exit_code, data["ok"]) == (1, False)
    assert [f["check"] for f in data["findings"] if f["status"] == "failed"] == ["effect"]
    assert "not switching" in result.stderr


def test_capture_writes_one_recording_for_each_pattern(tmp_path):
    result = invoke("capture", "sim-ris", "--probes", 3, "--out", tmp_path / "iq", "--json")
    assert json.loads(result.stdout)["captures"] == 3
    recordings = [sigmf.fromfile(str(p)) for p in (tmp_path / "iq").glob("capture-*-meta")]
    assert len({r.get_global_field("metahil:patterns")["ris"] for r in recordings}) == 3
    assert all(recording.read_samples().std() > 0 for recording in recordings)
    assert invoke("capture", "sim-ris", "--out", tmp_path / "iq").exit_code == 2


def test_capture_needs_a_radio(tmp_path):
    no_radio = ["--set", "radios={}", "--set", "analyzers.vna={driver='sim', tx=1, rx=1}"]
    result = invoke("capture", "sim-ris", *no_radio, "--out", tmp_path / "iq")
    assert result.exit_code == 2
    assert "no radios" in result.stderr
    assert not (tmp_path / "iq").exists()
