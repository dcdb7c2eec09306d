"""Each diagnosis, against a simulated bench that has the fault and one that has not."""

import re
from dataclasses import replace

import numpy as np
import pytest

from hil.bench import Bench
from hil.common.errors import DeviceError, InputError
from hil.doctor import diagnose
from hil.link.frame import Frame
from hil.link.sync import capture_samples
from tests.doctor.rig import (
    ANALYZER,
    CABLED,
    PAIR,
    SWITCHED,
    TWO_RADIOS,
    cell_gains,
    faults,
    linear_room,
    only,
)

STACK = {
    "surfaces.ris.layers": 3,
    "surfaces.ris.gap_m": 0.08,
    "antennas.tx_m": [[-0.5, 0.0, 0.0]],
}
BENCHES = {
    "one radio": {},
    "reference channel": CABLED,
    "both instruments": ANALYZER,
    "analyzer": ANALYZER | {"radios": {}},
    "switched": SWITCHED | ANALYZER,
    "stack": STACK,
}


@pytest.mark.parametrize("overrides", BENCHES.values(), ids=BENCHES)
def test_a_sound_bench_has_no_finding_against_it(overrides):
    diagnosis = diagnose(PAIR, overrides)
    assert [str(f) for f in diagnosis.findings if f.status != "ok"] == []
    assert {"answers", "write rate", "effect", "settling", "SNR", "phase stability"} <= {
        finding.check for finding in diagnosis.findings
    }
    assert diagnosis.bench_time_s < 60  # on the simulator's own clock


@pytest.mark.parametrize("overrides", [{}, TWO_RADIOS, ANALYZER | {"radios": {}}])
@pytest.mark.parametrize("write_s", [0.006, 0.5])
def test_cells_that_never_switch(overrides, write_s):
    surface = {"simulation.surface": {"stuck_fraction": 1, "write_s": write_s}}
    diagnosis = diagnose(PAIR, overrides | surface)
    assert faults(diagnosis) == [("effect", "ris")]
    assert "not switching" in diagnosis.failures[0].advice


def test_one_dead_surface_of_two():
    second = {"driver": "sim", "rows": 8, "cols": 8, "bits": 1, "position_m": [0, 0.3, 0]}
    bench = Bench(PAIR, {"surfaces.other": second}, opening="test")
    bench.surfaces["other"].write = lambda codes: None
    assert faults(diagnose(bench)) == [("effect", "other")]


def test_a_surface_that_a_static_path_drowns_is_a_warning():
    diagnosis = diagnose(linear_room(cell_gains(size=1.6e-5), static=6e-3))
    assert only(diagnosis, "effect").status == "warning"
    assert "absorber" in only(diagnosis, "effect").advice


def test_the_write_rate_is_the_boards():
    finding = only(diagnose(PAIR, {"simulation.surface.write_s": 0.2}), "write rate")
    assert finding.values["rate_hz"] == pytest.approx(5)
    assert finding.status == "warning"


@pytest.mark.parametrize("overrides", [{}, ANALYZER | {"radios": {}}], ids=["radio", "analyzer"])
@pytest.mark.parametrize("time_constant_s", [0.002, 0.02, 0.3])
def test_slow_cells_are_timed_and_the_remedy_works(overrides, time_constant_s):
    slow = overrides | {"simulation.surface.settling_s": time_constant_s}
    diagnosis = diagnose(PAIR, slow)
    assert faults(diagnosis) == [("settling", "ris")]
    # An exponential takes 3.45 time constants to fall by 30 dB, and the waits double.
    assert 0.5 < only(diagnosis, "settling").values["settling_s"] / (3.45 * time_constant_s) < 2.1
    key, value = re.search(r"set (\S+) = (\S+)", diagnosis.failures[0].advice).groups()
    assert diagnose(PAIR, slow | {key: float(value)}).ok


def test_the_snr_follows_the_link_budget():
    # 7 dBm at full scale, a gain of -10 dB and an rms of 0.2, over four tones; -174 dBm/Hz and a
    # noise figure of 8 dB, in a 32nd of 4 MHz. The static path makes the channel's power certain.
    sent_dbm = 7 - 10 + 20 * np.log10(0.2) - 10 * np.log10(4)
    noise_dbm = -174 + 8 + 10 * np.log10(4e6 / 32)
    clean = {"simulation.radio.leakage_db": -200, "radios.sdr.rx_gain_db": 50}
    bench = linear_room(cell_gains(size=1e-6), static=2e-4, overrides=clean)
    snr_db = only(diagnose(bench), "SNR").values["snr_db"]
    assert snr_db == pytest.approx(sent_dbm + 20 * np.log10(2e-4) - noise_dbm, abs=1)


@pytest.mark.parametrize(
    ("overrides", "check", "words"),
    [
        ({"radios.sdr.tx_gain_db": -51}, "SNR", "raise tx_gain_db"),
        ({"radios.sdr.tx_gain_db": -89}, "signal", "check the cables"),
        ({"radios.sdr.rx_gain_db": 56}, "headroom", "lower rx_gain_db"),
        ({"radios.sdr.rx_gain_db": 90}, "signal", "lower rx_gain_db"),
        ({"simulation.radio.phase_walk_deg": 70, **CABLED}, None, None),
        ({"simulation.radio.phase_walk_deg": 900}, "coherence", "hold its own phase"),
        ({"simulation.radio.phase_walk_deg": 110}, "phase stability", "warm up"),
        ({"simulation.radio.clock_error_ppm": 150, **TWO_RADIOS}, "signal", "share a clock"),
        ({"simulation.radio.lost_fraction": 0.3, "link.retries": 12}, "frames", "Wi-Fi"),
        (ANALYZER | {"simulation.analyzer.noise_db": -50}, "SNR", "if_bandwidth_hz"),
    ],
)
def test_a_fault_is_named_with_its_remedy(overrides, check, words):
    failures = diagnose(PAIR, overrides).failures
    if check is None:  # the reference channel takes the wandering phase out
        assert not failures
    else:
        assert any(f.check == check and words in f.advice for f in failures), failures


def test_free_running_radios_measure_power_alone():
    diagnosis = diagnose(PAIR, TWO_RADIOS | {"simulation.radio.clock_error_ppm": 40})
    assert diagnosis.ok
    offset, coherence = only(diagnosis, "carrier offset"), only(diagnosis, "coherence")
    assert offset.values["offset_hz"] == pytest.approx(40e-6 * 5.53e9, rel=0.01)
    assert (offset.status, coherence.status) == ("warning", "warning")
    assert "reference_channel" in coherence.advice
    assert not diagnosis.of("phase stability")


def test_the_focused_headroom_is_that_of_the_best_pattern():
    gains = cell_gains()
    expected = only(diagnose(linear_room(gains)), "focused headroom")
    patterns = (gains.T * np.exp(2j * np.pi * np.arange(64) / 64)[:, None]).real < 0
    best = max(patterns, key=lambda pattern: abs((1 - 2.0 * pattern) @ gains))
    with linear_room(gains) as bench:
        bench.write(best.reshape(8, 8))
        frame = Frame(bench.grid, np.zeros((0, 4, 1)), 8, number=1)
        bench.transmitter.transmit(frame.samples)
        peak = bench.receiver.capture(capture_samples(frame)).peak
    assert expected.values["headroom_db"] == pytest.approx(-20 * np.log10(peak), abs=2)


def test_a_gain_that_only_focusing_would_clip_is_a_warning():
    diagnosis = diagnose("sim-ris", {"radios.sdr.rx_gain_db": 44})
    assert [f.check for f in diagnosis.findings if f.status != "ok"] == ["focused headroom"]
    assert diagnosis.ok


def test_an_unplugged_antenna_is_named_although_its_port_hears_leakage():
    diagnosis = diagnose(linear_room(cell_gains(2) * [1, 0]))
    assert faults(diagnosis) == [("antennas", "radio")]
    assert "rx 1" in diagnosis.failures[0].advice


def test_a_switch_that_does_not_move():
    bench = Bench(PAIR, SWITCHED | ANALYZER, opening="test")
    bench.switches["mux"].select = lambda port: None
    assert faults(diagnose(bench)) == [("switch", "mux (radio)"), ("switch", "mux (analyzer)")]


def test_a_host_that_drops_samples_of_long_captures():
    bench = Bench(PAIR, opening="test")
    capture = bench.receiver.capture
    bench.receiver.capture = lambda count: replace(capture(count), overflow=count > 10_000)
    (failure,) = diagnose(bench).failures
    assert failure.check == "burst"
    assert "drops samples" in failure.advice


def test_an_amplifier_that_compresses_a_payload():
    bench = Bench(PAIR, opening="test")
    transmit = bench.transmitter.transmit
    bench.transmitter.transmit = lambda samples: transmit(
        0.2 * np.sign(samples) if samples.size > 10_000 else samples
    )
    assert faults(diagnose(bench)) == [("burst", "radio")]


def test_a_device_that_fails_midway_keeps_the_earlier_findings():
    bench = Bench(PAIR, opening="test")
    write = bench.surfaces["ris"].write

    def failing(codes):
        if bench.writes > 70:
            raise DeviceError("ris: unplugged")
        write(codes)

    bench.surfaces["ris"].write = failing
    diagnosis = diagnose(bench)
    assert [failure.advice for failure in diagnosis.failures] == ["ris: unplugged"]
    assert only(diagnosis, "effect").status == "ok"
    assert not bench.transmitter.radiating
    assert bench.surfaces["ris"].settle_s == 0.001


def test_a_wrong_file_is_bad_input_and_no_diagnosis():
    with pytest.raises(InputError, match="settle_s"):
        diagnose(PAIR, {"surfaces.ris.setle_s": 1})
