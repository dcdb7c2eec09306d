"""Arrays formed through switches: antennas in nulls, and cables of unequal length."""

from dataclasses import replace

import numpy as np
import pytest

from hil.link.reading import FrameError
from hil.link.session import Session, Shot
from tests.link.rig import GAIN, batch, delayed, echoing, fitted, qpsk, spoil, states
from tests.simulation import rig
from tests.simulation.rig import clean, error_db

SEALED = {"simulation.radio.leakage_db": -400}
NOISY = {"simulation.radio.noise_figure_db": 8}


def switches(**ports):
    return {f"switches.{s}": {"driver": "sim", "side": s, "ports": n} for s, n in ports.items()}


def masked(room, mask):
    return lambda codes, offsets_hz: room(codes, offsets_hz) * mask


@pytest.mark.parametrize("depth", [0, 0.003], ids=["silent", "weak"])
@pytest.mark.parametrize("null", [0, 1, 2])
@pytest.mark.parametrize("side", ["tx", "rx"])
def test_an_antenna_in_a_null_reads_as_one(side, null, depth):
    mask = np.where(np.arange(3) == null, depth, 1).reshape((1, 3) if side == "tx" else (3, 1))
    room, codes = masked(echoing(0, *mask.shape, spread_s=20e-9), mask), states(3)
    with clean(switches(**{side: 3}) | NOISY, room=room) as bench:
        symbols = qpsk(bench, 8)
        readings = list(Session(bench, batch(codes[:1])).run(Shot(c, symbols) for c in codes))
    for state, reading in zip(codes, readings, strict=True):
        true = GAIN * room(state, bench.grid.offsets_hz)
        assert error_db(reading.response, true) < -25
        assert error_db(reading.symbols, np.einsum("frt,uft->ufr", true, symbols)) < -22
        assert reading.noise_power.all()


@pytest.mark.parametrize(("depth", "fault"), [(0, "lost"), (0.003, "weak|lost")])
def test_an_array_that_is_all_in_a_null_is_refused(depth, fault):
    mask, codes = np.ones((3, 1)), states(1)
    with clean(switches(rx=3) | NOISY, room=masked(echoing(0, 3), mask)) as bench:
        session = Session(bench, batch(codes))
        mask *= depth
        with pytest.raises(FrameError, match=fault):
            session.path.exchange()
        with pytest.raises(FrameError, match=fault):
            Session(bench, batch(codes))


def test_a_radio_that_dies_midway_is_no_null():
    with clean(switches(rx=3), room=echoing(0, 3)) as bench:
        session, alive = Session(bench, batch(states(1))), iter([1])
        spoil(bench, lambda c: replace(c, samples=c.samples * next(alive, 0)))
        with pytest.raises(FrameError, match="lost"):
            session.path.exchange()


def test_one_lost_capture_is_no_null_even_without_retries():
    with clean(switches(rx=3) | {"link.retries": 0}, room=echoing(0, 3)) as bench:
        session = Session(bench, batch(states(1)))
        spoil(bench, lambda c: replace(c, samples=0 * c.samples), times=1)
        assert session.path.exchange().response.all()


@pytest.mark.parametrize("opening", "abcd")
def test_unequal_cables_never_slip_a_sample(opening):
    cables = np.add.outer([0, 0.3, 0.5, 0.8], [0, 0.45])
    room, codes = delayed(echoing(1, 4, 2), cables), states(20)
    with rig.bench(switches(tx=2, rx=4) | SEALED, room=room, opening=opening) as bench:
        readings = Session(bench, batch(codes[:2])).run(map(Shot, codes))
        measured = np.array([reading.response for reading in readings])
    true = np.array([room(state, bench.grid.offsets_hz) for state in codes])
    expected = fitted(true, measured)
    assert error_db(measured, expected) < -32
    # What is left on each tone is one gain for each antenna, which an anchor can undo.
    strengths = np.linalg.svd((expected / true)[0], compute_uv=False)
    assert (strengths[:, 1] < 0.03 * strengths[:, 0]).all()


@pytest.mark.parametrize("opening", "abcdef")
def test_nearly_equal_cables_keep_their_true_difference(opening):
    room, codes = delayed(echoing(2, 3, spread_s=1e-9), np.c_[[0, 0.2, 0.35]]), states(4)
    with rig.bench(switches(rx=3) | SEALED, room=room, opening=opening) as bench:
        readings = Session(bench, batch(codes[:1])).run(map(Shot, codes))
        measured = np.array([reading.response for reading in readings])
    true = np.array([room(state, bench.grid.offsets_hz) for state in codes])
    assert error_db(measured, fitted(true, measured, axis=(0, 2))) < -32
