"""Frames through known rooms, and frames that must never be taken for data."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hil.common.errors import InputError, RunError
from hil.common.seeds import complex_normal
from hil.link import sync
from hil.link.frame import Frame, frame_samples
from hil.link.grid import OCCUPIED, Grid
from hil.link.reading import FrameError
from hil.link.session import Session, Shot
from tests.link.rig import (
    GAIN,
    LOSS,
    batch,
    echoing,
    fitted,
    locked,
    ports,
    qpsk,
    spoil,
    states,
    two_devices,
)
from tests.simulation import rig
from tests.simulation.rig import RATE_HZ, clean, error_db, flat


def test_no_tone_meets_dc_an_image_or_the_filters_edge():
    for tones in range(1, 257):
        grid = Grid(tones, RATE_HZ)
        taken = {0, *grid.bins, *-grid.bins}
        assert len(taken) == 2 * tones + 1
        assert not taken & set(grid.quiet_bins)
        assert np.abs(grid.offsets_hz).max() <= OCCUPIED * RATE_HZ


@given(st.integers(0, 2000), st.floats(-0.09, 0.09), st.integers(1, 3), st.integers(0, 20))
@settings(max_examples=20)
def test_a_frame_is_found_at_any_delay_and_offset(delay, offset, tx, uses):
    grid = Grid(4, RATE_HZ)
    frame = Frame(grid, np.ones((uses, 4, tx)), 8, delay)
    length, rng = frame.samples.shape[1], np.random.default_rng(delay)
    assert length == frame_samples(grid, tx, 8, uses)
    time = np.arange(sync.capture_samples(frame))
    samples = (complex_normal(rng, 2, tx) @ frame.samples)[:, (time - delay) % length]
    samples = samples * np.exp(2j * np.pi * offset * time) + 0.01 * complex_normal(
        rng, 2, len(time)
    )
    found = sync.find_offset(frame, samples)
    assert found == pytest.approx(offset, abs=1e-4)
    arrival = sync.find_arrival(frame, sync.derotated(samples, found))
    assert (arrival - delay + 1) % length == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("tones", "rx", "tx"), [(1, 1, 1), (4, 2, 3), (7, 1, 2), (256, 1, 1), (32, 4, 4), (2, 12, 12)]
)
def test_a_clean_link_returns_the_channel_and_does_not_equalise_it(tones, rx, tx):
    room = echoing(tones, rx, tx, spread_s=50e-9)
    with clean(ports(rx, tx) | {"link.tones": tones}, room=room) as bench:
        symbols = qpsk(bench, 5)
        reading = locked(bench).exchange(symbols)
    true = GAIN * room(states(1)[0], bench.grid.offsets_hz)
    assert error_db(reading.response, true) < -45
    assert error_db(reading.symbols, np.einsum("frt,uft->ufr", true, symbols)) < -45


def series(changes, room, seed, uses=6):
    """A session, the symbols that it sent, its readings, and the room's true responses."""
    with rig.bench(
        changes | {"simulation.radio.leakage_db": -400}, room=room, opening=seed
    ) as bench:
        symbols, codes = qpsk(bench, uses) if uses else None, states(20)
        session = Session(bench, batch(codes[:3]))
        readings = list(session.run(Shot(state, symbols) for state in codes))
    return session, symbols, readings, np.array([room(c, bench.grid.offsets_hz) for c in codes])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("coherence", ["shared clock", "reference channel"])
def test_symbols_cross_random_rooms_under_every_impairment(coherence, seed):
    rng = np.random.default_rng(seed)
    rx, tx = rng.integers(1, 4, 2).tolist()
    changes = ports(rx, tx) | {"simulation.radio.carrier_offset_hz": rng.uniform(-5, 5)}
    if coherence == "reference channel":
        changes = two_devices(True) | {"radios.in.rx": rx + 1, "radios.out.tx": tx}
        changes["simulation.radio.clock_error_ppm"] = rng.uniform(-50, 50)
    session, symbols, readings, true = series(changes, echoing(seed, rx, tx), str(seed))
    measured = np.array([reading.response for reading in readings])
    expected = fitted(true, measured)
    assert session.path.coherence == coherence
    assert error_db(measured, expected) < -30
    received = np.array([reading.symbols for reading in readings])
    assert error_db(received, np.einsum("nfrt,uft->nufr", expected, symbols)) < -25


@pytest.mark.parametrize("latency_s", [0.001, 0], ids=["host's time", "exact time"])
def test_free_devices_measure_only_magnitudes(latency_s):
    changes = two_devices(False) | {"simulation.radio.latency_s": latency_s}
    session, _, readings, true = series(changes, echoing(0), "test", uses=0)
    measured = np.abs([reading.response for reading in readings])
    assert session.path.coherence == "none"
    assert error_db(measured, fitted(np.abs(true), measured)) < -28
    with pytest.raises(RunError, match="no common phase"):
        series(changes, echoing(0), "test")


def test_the_reported_noise_is_that_of_the_symbols():
    with clean({"simulation.radio.noise_figure_db": 8}, room=flat(LOSS / 10)) as bench:
        link, symbols = locked(bench), qpsk(bench, 500)
        reading = link.exchange(symbols)
        scatter = np.var(
            reading.symbols - GAIN * LOSS / 10 * symbols * np.sign(reading.response.mean())
        )
        soundings = [link.exchange().noise_power for _ in range(10)]
    assert reading.noise_power == pytest.approx(scatter, rel=0.1)
    assert np.mean(soundings) == pytest.approx(scatter, rel=0.1)


def samples(change):
    return lambda capture: replace(capture, samples=change(capture.samples))


def noise(array):
    return 0.01 * complex_normal(np.random.default_rng(0), *array.shape)


def stepping(array):
    return array * 1j ** (np.arange(array.shape[1]) // 500)


def gappy(array):
    return array[:, (np.arange(array.shape[1]) + np.arange(array.shape[1]) // 600) % array.shape[1]]


FAULTS = {
    "silence": ("lost", samples(np.zeros_like)),
    "noise": ("lost", samples(noise)),
    "carrier": ("lost", samples(lambda a: 0.1 * np.exp(0.3j * np.indices(a.shape)[1]))),
    "not a number": ("lost", samples(lambda a: a * np.nan)),
    "faint": ("weak", samples(lambda a: 0.15 * a + noise(a))),
    "rail": ("clipped", samples(lambda a: (1000 * a).view(float).clip(-1, 1).view(complex))),
    "flagged": ("overflow", lambda capture: replace(capture, overflow=True)),
    "phase steps": ("broken", samples(stepping)),
    "dropped samples": ("broken|lost", samples(gappy)),
}


@pytest.mark.parametrize("uses", [0, 12])
@pytest.mark.parametrize(("name", "fault"), FAULTS.values(), ids=FAULTS)
def test_a_spoiled_frame_is_taken_again_or_reported(name, fault, uses):
    with clean({"simulation.radio.random_delay": True}, room=flat(LOSS)) as bench:
        link, symbols = locked(bench), qpsk(bench, uses) if uses else None
        good = link.exchange(symbols)
        spoil(bench, fault, times=3)
        again = link.exchange(symbols)
        assert error_db(again.response, good.response) < -50
        np.testing.assert_allclose(again.symbols, good.symbols, atol=0.003 * GAIN * LOSS)
        spoil(bench, fault)
        before = link.counts["captures"]
        with pytest.raises(FrameError, match=rf"({name}) frame"):
            link.exchange(symbols)
        assert link.counts["captures"] - before == 4


def test_an_earlier_frame_is_never_taken_for_this_one():
    with clean(room=flat(LOSS)) as bench:
        link, symbols = locked(bench), qpsk(bench, 12)
        link.exchange(symbols)
        bench.transmitter.transmit = lambda samples: None  # the old buffer stays on the air
        with pytest.raises(FrameError, match="lost"):
            link.exchange(-symbols)


def test_a_clipped_frame_is_backed_off_and_keeps_its_scale():
    with clean(room=flat(6 / GAIN)) as bench:
        link, symbols = locked(bench), qpsk(bench, 12)
        assert error_db(link.exchange(symbols).symbols, 6 * symbols) < -50
        assert link.counts["clipped"]


def test_weak_frames_do_not_lead_a_free_receiver_astray():
    with rig.bench(two_devices(False) | {"link.min_snr_db": 6}, room=flat(LOSS)) as bench:
        link = locked(bench)
        offset_hz = link.offset_hz
        spoil(bench, FAULTS["faint"][1], times=20)
        for _ in range(5):
            with pytest.raises(FrameError, match="weak"):
                link.exchange()
        assert link.offset_hz == offset_hz


@pytest.mark.parametrize("symbols", [np.ones((2, 3, 1)), np.ones(4), np.full((2, 4, 1), np.nan)])
def test_wrong_symbols_are_refused(symbols):
    with clean(room=flat(LOSS)) as bench, pytest.raises(InputError, match=r"\[uses, 4, 1\]"):
        locked(bench).exchange(symbols)
