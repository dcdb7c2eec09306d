"""Faults that only real drivers meet, and the two commands."""

import json
import re

import pytest
import sigmf
from typer.testing import CliRunner

from hil.bench import Bench
from hil.cli import app
from hil.doctor import diagnose
from hil.emulate import Emulation
from tests.doctor.rig import ANALYZER, PAIR, SWITCHED, faults, only
from tests.surfaces.rig import keep_pace, rfc2217

NO_RADIO = ANALYZER | {"radios": {}}
SKETCH = NO_RADIO | {
    "surfaces.ris": {"driver": "sim", "rows": 16, "cols": 16, "bits": 1},
    "emulation.ris": {"driver": "template", "encoding": "bit", "buffer_bytes": 64},
}


@pytest.fixture
def boards_only(mocker):
    """Leave out the checks that measure the channel, which take most of the time."""
    mocker.patch("hil.doctor.examination._through", return_value=())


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


@pytest.mark.usefixtures("boards_only")
def test_a_sketch_with_a_small_buffer_gets_advice_that_works(mocker):
    mocker.patch("hil.doctor.devices._WRITES", 4)
    with Emulation(PAIR, SKETCH) as emulation:
        keep_pace(emulation.emulators["ris"], mocker)
        (failure,) = diagnose(emulation.document, {"surfaces.ris.timeout_s": 0.05}).failures
        size = int(re.search(r"chunk_bytes = (\d+)", failure.advice)[1])
        assert diagnose(emulation.document, {"surfaces.ris.chunk_bytes": size}).ok


@pytest.mark.usefixtures("boards_only")
def test_a_long_frame_that_is_lost_now_and_then_gets_the_same_advice():
    sketch = {"driver": "template", "encoding": "bit", "faults": {"drop": [5]}}
    with Emulation(PAIR, SKETCH | {"emulation.ris": sketch}) as emulation:
        (failure,) = diagnose(emulation.document, {"surfaces.ris.timeout_s": 0.3}).failures
    assert "chunk_bytes" in failure.advice


@pytest.mark.parametrize(
    "board",
    [
        {"line": "socket", "stale": "\xff\x00boot\r\n"},
        pytest.param({"line": "rfc2217", "reset_on_open": True, "boot_s": 0.8}, marks=rfc2217),
    ],
    ids=["stale bytes", "bootloader"],
)
@pytest.mark.usefixtures("boards_only")
def test_what_opening_a_port_causes_is_not_blamed_on_the_supply(board):
    with Emulation(PAIR, NO_RADIO | {"emulation.ris": board}) as emulation:
        diagnosis = diagnose(emulation.document)
    assert diagnosis.ok, diagnosis.failures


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
