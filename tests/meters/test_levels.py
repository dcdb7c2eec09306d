"""Single readings, and whole soundings, on a meter."""

import numpy as np
import pytest

from hil.bench import Bench
from hil.common.errors import DeviceError, InputError
from hil.sounding.levels import Levels
from hil.sounding.probes import sound
from tests.doctor.rig import ANALYZER, PAIR
from tests.meters.rig import FOREIGN, SMALL, known_bench, patterns, room, true_dbm


@pytest.mark.parametrize("changes", [{}, FOREIGN])
def test_a_sounding_is_the_root_of_milliwatts(changes):
    codes = patterns(30)
    with known_bench(changes) as bench:
        measured = sound(bench, codes)
        assert not (bench.source and bench.source.radiating)
    assert measured.phase == "power"
    np.testing.assert_allclose(
        20 * np.log10(measured.response.real.ravel()), true_dbm(codes), atol=0.01
    )


def test_one_call_is_one_reading_and_it_ends_muted(mocker):
    codes = patterns(5)
    with known_bench() as bench:
        reads = mocker.spy(bench.meter, "read")
        with Levels(bench) as levels:
            assert not bench.source.radiating
            found = [levels.power_db(levels.read(one)) for one in codes]
            bench.mute()  # as an interrupted notebook cell does
            found.append(levels.power_db(levels.read()))
        assert not bench.source.radiating
    np.testing.assert_allclose(found, true_dbm(codes[[0, 1, 2, 3, 4, 4]]), atol=0.01)
    assert (levels.readings, reads.call_count, levels.unit, levels.has_phase) == (
        6,
        6,
        "dBm",
        False,
    )


@pytest.mark.parametrize("changes", [{}, ANALYZER])
def test_without_codes_the_board_is_left_alone(changes, mocker):
    with Bench(PAIR, changes, opening="test") as bench:
        calls = [mocker.spy(bench, method) for method in ("write", "check")]
        with Levels(bench) as levels:
            assert levels.read().shape == bench.layout.shape
        assert (levels.has_phase, levels.readings) == (True, 1)
        assert not any(spy.called for spy in calls)


def test_radios_that_hear_nothing_lock_on_later():
    def dark_at_first(codes, offsets_hz):
        return np.full((len(offsets_hz), 1, 1), 3e-3 * codes["ris"].any())

    quiet = {"simulation.radio.leakage_db": -300}
    with Bench(PAIR, quiet, opening="test", room=dark_at_first) as bench, Levels(bench) as levels:
        assert not levels.read().any()
        assert levels.read(np.ones((1, 8, 8), int)).all()
        assert (levels.faint, levels.readings, levels.has_phase) == (1, 2, True)


def test_a_stop_or_a_lost_pattern_costs_a_retake(mocker):
    first, second = patterns(2)
    with known_bench() as bench, Levels(bench) as levels:
        read, stops = bench.meter.read, [1]

        def stopped():
            if stops:
                bench.interruptions += stops.pop()
                return -200.0
            return read()

        bench.meter.read = stopped
        assert levels.power_db(levels.read(first)) == pytest.approx(true_dbm(first)[0], abs=0.01)
        assert levels.readings == 2
        levels.read(first, check=False)
        mocker.patch.object(bench, "check", side_effect=[False, True, True, True] + [False] * 4)
        levels.read(second)
        assert levels.readings == 5
        assert [levels.confirm(), levels.confirm()] == [False, True]
        with pytest.raises(DeviceError, match="ris: a board keeps losing"):
            levels.read(first)
        assert not bench.source.radiating


def test_a_lost_tone_costs_a_counted_retake(mocker):
    with known_bench() as bench, Levels(bench) as levels:
        bench.source.check = mocker.Mock(side_effect=[False, True] + [False] * 4)
        levels.read()
        assert levels.readings == 2
        with pytest.raises(DeviceError, match="tone: its tone keeps going off"):
            levels.read()


def test_whole_decibels_such_as_rssi_can_be_sounded():
    codes = patterns(200)
    with Bench(SMALL, {"simulation.meter.noise_db": 0.3}, opening="test", room=room) as bench:
        read = bench.meter.read
        bench.meter.read = lambda: float(round(read()))
        measured = sound(bench, codes)
    error_db = 20 * np.log10(measured.response.real.ravel()) - true_dbm(codes)
    assert np.std(error_db) < 0.7
    assert "room_changes" not in measured.provenance


def test_surfaces_alone_are_refused():
    with pytest.raises(InputError, match="nothing to measure with"):
        Levels(Bench(SMALL, FOREIGN | {"meters": {}}))
