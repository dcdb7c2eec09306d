"""Each fault of the simulated instruments, measured from their samples."""

import time

import numpy as np
import pytest
from scipy import constants

from hil.link.session import Session, Shot
from tests.simulation import rig
from tests.simulation.rig import CARRIER_HZ, RATE_HZ, clean, error_db, flat, world, zeros

LENGTH, BIN = 1024, 64
TONE = 0.5 * np.exp(2j * np.pi * BIN * np.arange(LENGTH) / LENGTH)
UNITY = 10 ** (-27 / 20)  # undoes 7 dBm at full scale, -10 dB to send and 30 dB to receive


def radio(changes=(), gain=UNITY, opening="test", **effects):
    effects = {f"simulation.radio.{key}": value for key, value in effects.items()}
    return clean(dict(changes) | effects, room=flat(gain), opening=opening)


def heard(bench, periods=1):
    bench.transmitter.transmit(TONE[None])
    return bench.receiver.capture(periods * LENGTH).samples[0]


def turn(samples):
    return np.unwrap(np.angle(samples / np.resize(TONE, len(samples))))


def test_with_every_effect_off_the_samples_come_back():
    with radio() as bench:
        assert error_db(heard(bench), TONE) < -150


def test_the_room_shapes_each_bin():
    def room(codes, offsets_hz):
        return UNITY * np.exp(-2j * np.pi * offsets_hz * 3 / RATE_HZ)[:, None, None]

    with clean(room=room) as bench:
        assert error_db(heard(bench), np.roll(TONE, 3)) < -70


@pytest.mark.parametrize(("figure_db", "rate_hz"), [(0, 4e6), (8, 20e6)])
def test_thermal_noise_is_ktb(figure_db, rate_hz):
    with radio({"radios.sdr.sample_rate_hz": rate_hz}, noise_figure_db=figure_db) as bench:
        power_dbm = 10 * np.log10(bench.receiver.capture(50_000).samples.var()) - 30
    ktb_dbm = 10 * np.log10(constants.k * 290 * rate_hz * 1e3)
    assert power_dbm == pytest.approx(ktb_dbm + figure_db, abs=0.1)


def test_dc_and_leakage_have_their_levels():
    with radio(gain=0, dc_offset_dbfs=-45, leakage_db=-70) as bench:
        spectrum_db = 20 * np.log10(np.abs(np.fft.fft(heard(bench))[[0, BIN]]) / LENGTH)
    assert spectrum_db == pytest.approx([-45, 20 * np.log10(0.5 / UNITY) - 70], abs=0.01)


@pytest.mark.parametrize(("gain_db", "phase_deg"), [(0.2, 0), (0, 1)])
def test_iq_imbalance_makes_an_image_at_each_end(gain_db, phase_deg):
    with radio(iq_gain_db=gain_db, iq_phase_deg=phase_deg) as bench:
        spectrum = np.abs(np.fft.fft(heard(bench)))
    one_end = np.hypot(gain_db / 8.686, np.deg2rad(phase_deg)) / 2
    assert spectrum[-BIN] / spectrum[BIN] == pytest.approx(2 * one_end, rel=0.02)


def test_the_converter_rounds_and_clips():
    with radio(converter_bits=6) as bench:
        counts = heard(bench).view(float) * 32
        np.testing.assert_array_equal(counts, counts.round())
        assert not bench.receiver.capture(LENGTH).clipped
    with radio(gain=3 * UNITY) as bench:
        assert np.abs(heard(bench).view(float)).max() == 1
        assert bench.receiver.capture(LENGTH).clipped


def test_two_devices_differ_by_their_clock_error():
    pair = {"radios": {"a": {"driver": "sim", "rx": 0}, "b": {"driver": "sim", "tx": 0}}}
    for changes, expected_hz in ((None, 40), (pair, 40 + 3e-6 * CARRIER_HZ)):
        with radio(changes or {}, carrier_offset_hz=40, clock_error_ppm=3) as bench:
            offset_hz = np.diff(turn(heard(bench))).mean() * RATE_HZ / (2 * np.pi)
        assert offset_hz == pytest.approx(expected_hz, rel=1e-4)


def test_phase_noise_and_walk_have_their_sizes():
    with radio(phase_noise_deg=2) as bench:
        assert np.rad2deg(turn(heard(bench, 100)).std()) == pytest.approx(2, rel=0.1)
    with radio(phase_walk_deg=3) as bench:
        phases = []
        for _ in range(300):
            bench.clock.sleep(4)
            phases.append(turn(heard(bench))[0])
    assert np.rad2deg(np.diff(np.unwrap(phases)).std()) == pytest.approx(6, rel=0.15)


def test_every_opening_and_retune_brings_a_new_phase():
    phases = []
    for opening in "ab":
        device = radio(opening=opening, random_phase=True)
        for _ in range(2):
            with device as bench:
                phases.append(heard(bench)[0])
                assert heard(bench)[0] == pytest.approx(phases[-1])
                bench.receiver.tune(CARRIER_HZ)
                phases.append(heard(bench)[0])
    assert np.abs(phases) == pytest.approx(0.5)
    assert len(set(np.round(phases, 3))) == 8


def test_chains_delays_and_losses_vary_only_when_asked():
    with radio(chain_gain_db=0.5) as bench:
        assert 0.001 < abs(abs(heard(bench)[0]) - 0.5) < 0.2
    with radio(random_delay=True) as bench:
        assert len({heard(bench)[0].round(3) for _ in range(20)}) > 5
    with radio(lost_fraction=0.3) as bench:
        assert np.mean([not heard(bench).any() for _ in range(300)]) == pytest.approx(0.3, abs=0.08)


def test_a_surface_settles_exponentially():
    def room(codes, offsets_hz):
        return flat(UNITY * codes["ris"].max())(codes, offsets_hz)

    hasty = {"surfaces.ris.settle_s": 0, "simulation.radio.latency_s": 0}
    for settling_s in (1e-4, 0):
        with clean(hasty | {"simulation.surface.settling_s": settling_s}, room=room) as bench:
            bench.transmitter.transmit(TONE[None])
            bench.write(np.ones((4, 4)))
            samples = bench.receiver.capture(LENGTH).samples[0]
        left = np.exp(-np.arange(LENGTH) / RATE_HZ / settling_s) if settling_s else 0
        assert error_db(samples, TONE * (1 - left)) < -100


def test_an_analyzer_has_cables_and_a_floor():
    def sweep(gain, **effects):
        changes = {f"simulation.analyzer.{key}": value for key, value in effects.items()}
        changes["analyzers.vna"] = {"driver": "sim", "tx": 1, "rx": 1}
        with clean(changes, room=flat(gain)) as bench:
            return bench.analyzer.sweep(CARRIER_HZ + np.linspace(0, 1e7, 4000)).ravel()

    np.testing.assert_allclose(sweep(0.1), 0.1)
    assert 10 * np.log10(sweep(0, noise_db=-100).var()) == pytest.approx(-100, abs=0.3)
    assert abs(abs(sweep(1, cable_gain_db=1)[0]) - 1) > 0.001
    phase = np.unwrap(np.angle(sweep(1, cable_delay_s=1e-8)))
    assert 0 < (phase[0] - phase[-1]) / (2 * np.pi * 1e7) < 2e-8


def sounded(changes, opening="test"):
    with rig.bench(changes, opening=opening) as bench:
        codes = bench.layout.random_codes(10, np.random.default_rng(0))
        shots = [Shot({"ris": state}) for state in codes["ris"]]
        readings = Session(bench, {"ris": codes["ris"][:1]}).run(shots)
        return np.array([reading.response for reading in readings]), bench.elapsed_s


def test_time_is_charged_and_never_slept(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("the simulation slept"))
    (_, quick_s), (_, slow_s) = (sounded({"simulation.surface.write_s": s}) for s in (0, 0.5))
    assert slow_s - quick_s == pytest.approx(12 * 0.5, abs=0.01)  # 10 patterns and 2 references


def test_a_seed_and_an_opening_repeat_exactly():
    first, _ = sounded({})
    np.testing.assert_array_equal(sounded({})[0], first)
    assert error_db(sounded({}, "other")[0], first) > -20
    truths = [rig.bench({"simulation.seed": s}, opening=o) for s, o in ("0a", "0b", "1a")]
    same, reopened, other = (world(b).room.response(zeros(b), np.zeros(1)) for b in truths)
    assert same == reopened != other
