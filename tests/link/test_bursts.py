"""A burst comes back whole, or not at all."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import resample

from benchmarks import bursts
from hil.common.seeds import complex_normal
from hil.link.reading import FrameError
from tests.link.rig import LOSS, echoing, locked, ports, qpsk, spoil, two_devices
from tests.simulation import rig
from tests.simulation.rig import error_db, flat

BENCHES = {"one radio": {}, "two radios": two_devices(True)}
USES = 200


def burst_error_db(reading, symbols):
    return error_db(reading.symbols, np.einsum("frt,uft->ufr", reading.response, symbols))


def test_no_burst_between_two_radios_is_ruined():
    found = bursts.send(40, phase_noise_deg=3)
    assert found["ruined"] == 0
    assert found["worst_error_db"] < -18
    assert sum(found["captured_again"].values()) <= 2  # they are repaired, not sent again


def test_each_tone_is_followed_through_its_own_turns():
    # 50 ppm over 1,500 symbols slide the timing by 3.6 samples: over a turn on the outer tone.
    changes = two_devices(True) | {"simulation.radio.clock_error_ppm": 0}
    with rig.bench(changes, room=flat(LOSS)) as bench:
        link, symbols = locked(bench), qpsk(bench, 1500)

        def resampled(capture):
            count = capture.samples.shape[1]
            longer = resample(capture.samples, count + 7, axis=1)
            return replace(capture, samples=longer[:, :count])

        spoil(bench, resampled)
        assert burst_error_db(link.exchange(symbols), symbols) < -22


def noise(like, level):
    return level * like.std() * complex_normal(np.random.default_rng(0), *like.shape)


def slip(part):
    return part * np.exp(2j * np.pi * np.linspace(0, 1, part.shape[1]))


def wander(part):
    return part * np.exp(0.6j * np.sin(np.linspace(0, np.pi, part.shape[1])))


def spur(part):
    return part + 0.4 * part.std() * np.exp(2j * np.pi * np.arange(part.shape[1]) / 32)


def limited(part):
    return np.sign(part) * np.abs(part).clip(max=0.5 * part[0].std())


# What is done to the middle of the payload, and to how many samples of it.
FAULTS = {
    "a slipped turn": (slip, 3000),
    "wander": (wander, 8000),
    "a lost and a repeated sample": (lambda part: np.roll(part, 1, axis=1), 3000),
    "a gap": (np.zeros_like, 100),
    "a short packet": (lambda part: part + noise(part, 4), 100),
    "a long packet": (lambda part: part + noise(part, 1), 8000),
    "a spur": (spur, 8000),
    "saturation": (limited, 8000),
    "a fade": (lambda part: 0.5 * part, 2000),
}


@pytest.mark.parametrize("changes", BENCHES.values(), ids=BENCHES)
@pytest.mark.parametrize(("fault", "length"), FAULTS.values(), ids=FAULTS)
def test_a_payload_spoiled_between_good_pilots_is_captured_again_or_reported(
    changes, fault, length
):
    steady = {"random_delay": False, "clock_error_ppm": 0, "lost_fraction": 0}
    changes = changes | {f"simulation.radio.{key}": value for key, value in steady.items()}

    def spoiled(capture):
        samples = capture.samples.copy()
        period = samples.shape[1] // 2 - 8
        for start in (1500, 1500 + period):
            samples[:, start : start + length] = fault(samples[:, start : start + length])
        return replace(capture, samples=samples)

    with rig.bench(changes, room=flat(LOSS)) as bench:
        link, symbols = locked(bench), qpsk(bench, USES)
        spoil(bench, spoiled, times=2)
        assert burst_error_db(link.exchange(symbols), symbols) < -28
        assert link.counts["distorted"] == 2
        spoil(bench, spoiled)
        with pytest.raises(FrameError, match="distorted frame"):
            link.exchange(symbols)


@pytest.mark.parametrize("changes", BENCHES.values(), ids=BENCHES)
def test_samples_lost_anywhere_never_reach_a_reading(changes):
    rng = np.random.default_rng(0)

    def dropping(capture):
        at = rng.integers(capture.samples.shape[1] - 3) + np.arange(rng.integers(1, 4))
        samples = np.pad(np.delete(capture.samples, at, axis=1), ((0, 0), (0, len(at))))
        return replace(capture, samples=samples)

    with rig.bench(changes, room=flat(LOSS)) as bench:
        link, symbols = locked(bench), qpsk(bench, 40)
        good = link.exchange(symbols)
        for _ in range(60):
            spoil(bench, dropping, times=1)
            assert error_db(link.exchange(symbols).symbols, good.symbols) < -20


@pytest.mark.parametrize("uses", [0, USES])
def test_a_frame_that_is_jammed_from_end_to_end_is_not_taken_for_a_noisy_one(uses):
    def jammed(capture):
        return replace(capture, samples=capture.samples + noise(capture.samples, 0.8))

    with rig.bench(room=flat(LOSS)) as bench:
        link, symbols = locked(bench), qpsk(bench, uses) if uses else None
        spoil(bench, jammed, times=2)
        assert link.exchange(symbols).audible(30)
        spoil(bench, jammed)
        with pytest.raises(FrameError, match="jammed frame"):
            link.exchange(symbols)


@pytest.mark.parametrize("loss_db", [0, 38], ids=["strong", "noisy"])
@pytest.mark.parametrize(("tones", "rx", "tx"), [(1, 1, 1), (4, 2, 3), (32, 1, 2)])
def test_honest_bursts_are_not_refused(tones, rx, tx, loss_db):
    rng = np.random.default_rng(tones)
    changes = ports(rx, tx) | {"link.tones": tones, "link.min_snr_db": -20}
    changes |= {"simulation.radio.phase_noise_deg": 3, "radios.sdr.tx_gain_db": -10 - loss_db}
    with rig.bench(changes, room=echoing(1, rx, tx)) as bench:
        link = locked(bench)
        for uses in (1, 2, 9, 100) * 3:
            symbols = complex_normal(rng, uses, tones, tx) / np.sqrt(tx)
            sparse = 4 * symbols * (rng.random(symbols.shape) < 0.05)
            for payload in (symbols, sparse, 0 * symbols, np.ones_like(symbols) / tx):
                link.exchange(payload)
    assert not link.counts["distorted"] + link.counts["jammed"]


def test_a_room_that_changes_while_the_radio_locks_on_does_not_cost_its_phase():
    def room(codes, offsets_hz):
        return flat(LOSS * (0.5j if bench.clock.now_s() > 0.04 else 1))(codes, offsets_hz)

    with rig.bench(room=room) as bench:
        assert locked(bench).coherence == "shared clock"
