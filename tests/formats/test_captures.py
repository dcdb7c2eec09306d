from dataclasses import replace

import numpy as np
import pytest
import sigmf

from hil.bench import Bench
from hil.common.errors import DeviceError, InputError
from hil.export import export_captures
from tests.formats.samples import CODES, as_hex


@pytest.fixture
def bench():
    with Bench("sim-ris", opening="captures") as opened:
        yield opened


def hears_the_frame(samples, frame):
    """Whether the start of the frame, too short for a carrier offset to blur, is in there."""
    piece = frame[:128]
    match = np.abs(np.correlate(samples - samples.mean(), piece, "valid")).max()
    return match / (np.linalg.norm(piece) * samples.std() * np.sqrt(len(piece))) > 0.6


def is_muted(bench, folder):
    frame = sigmf.fromfile(folder / "transmitted.sigmf-meta").read_samples()
    return not hears_the_frame(bench.receiver.capture(4 * len(frame)).samples[0], frame)


def test_captures_are_valid_sigmf_and_hold_the_frame(bench, tmp_path):
    paths = export_captures(bench, CODES[:3], tmp_path)
    frame = sigmf.fromfile(tmp_path / "transmitted.sigmf-meta")
    frame.validate()
    for codes, path in zip(CODES[:3], paths, strict=True):
        recording = sigmf.fromfile(path)  # which also tests the checksum
        recording.validate()
        facts = recording.get_global_info()
        assert facts["metahil:patterns"] == {"ris": "0x" + as_hex(codes)}
        assert facts["metahil:provenance"]["kind"] == "simulated bench"
        gains = facts["metahil:radios"]["sdr"]
        assert (gains["tx_gain_db"], gains["rx_gain_db"]) == (-10, 30)
        assert facts["core:sample_rate"] == 4e6
        assert recording.get_captures()[0]["core:frequency"] == 5.53e9
        assert hears_the_frame(recording.read_samples(), frame.read_samples())
    assert is_muted(bench, tmp_path)
    with pytest.raises(InputError, match="never overwritten"):
        export_captures(bench, CODES[:1], tmp_path)


def test_each_channel_and_switch_position_is_kept(tmp_path, mocker):
    changes = {
        "radios.sdr.rx": 2,
        "switches.fan": {"driver": "sim", "side": "rx", "ports": 2},
        "antennas.rx_m": [[1.2, 0.9, 0.1], [1.2, 0.8, 0.1], [1.2, 0.7, 0.1]],
    }
    with Bench("sim-ris", changes) as bench:
        spy = mocker.spy(bench.receiver, "capture")
        recordings = [sigmf.fromfile(path) for path in export_captures(bench, CODES[:2], tmp_path)]
    facts = [recording.get_global_info() for recording in recordings]
    order = [(fact["metahil:probe"], fact["metahil:switch_ports"]["fan"]) for fact in facts]
    assert order == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert np.allclose(recordings[-1].read_samples().T, spy.spy_return.samples)


def test_a_capture_under_a_lost_pattern_is_taken_again(bench, tmp_path, mocker):
    mocker.patch.object(bench, "check", side_effect=[False, True])
    spy = mocker.spy(bench.receiver, "capture")
    (path,) = export_captures(bench, CODES[:1], tmp_path)
    assert spy.call_count == 2
    assert np.allclose(sigmf.fromfile(path).read_samples(), spy.spy_return.samples[0])


def test_a_failure_leaves_the_transmitter_muted_and_files_nothing_wrong(bench, tmp_path, mocker):
    capture = bench.receiver.capture
    mocker.patch.object(bench.receiver, "capture", lambda n: replace(capture(n), overflow=True))
    with pytest.raises(DeviceError, match="dropping samples"):
        export_captures(bench, CODES[:2], tmp_path)
    assert not list(tmp_path.glob("capture*"))
    assert is_muted(bench, tmp_path)


def test_a_closed_bench_or_wrong_codes_make_no_folder(bench, tmp_path):
    with pytest.raises(DeviceError, match="not open"):
        export_captures(Bench("sim-ris"), CODES, tmp_path / "out")
    with pytest.raises(InputError, match="code 2"):
        export_captures(bench, CODES + 1, tmp_path / "out")
    assert not (tmp_path / "out").exists()
