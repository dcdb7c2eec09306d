"""`focus`: its count of readings, its final check, and the greedy search."""

import itertools

import numpy as np
import pytest

import hil
from hil.calibration.formats import read_measurements
from hil.daily.search import GreedySearch, ListSearch
from hil.sim_backends.meter import SimMeter
from tests.daily.rig import RADIO, lab, refused, world

pytestmark = pytest.mark.usefixtures("no_reports")
SMALL = {"surfaces.ris.rows": 4, "surfaces.ris.cols": 4, "antennas.rx_m": [[1.0, 0.4, 0.0]]}


@pytest.mark.parametrize(
    "changes", [{"bits": 1}, {"bits": 2}, {"bits": 8}, {"bits": 2, "tied": "columns"}], ids=str
)
def test_the_greedy_search_nears_the_optimum_and_stops(changes):
    layout = hil.Bench(lab({f"surfaces.ris.{key}": value for key, value in changes.items()})).layout
    spec, search = layout.surfaces["ris"], GreedySearch(layout, 5000, seed=0)
    paths = np.exp(2j * np.pi * np.random.default_rng(0).random(spec.control_count))
    terms = paths[:, None] * np.array(spec.table)

    def field(codes):
        return terms[np.arange(len(paths)), spec.to_controls(codes["ris"])].sum()

    for _ in range(5000):
        if (codes := search.next_pattern()) is not None:
            search.record(codes, np.full((1, 1, 1), abs(field(codes))))
    turns = np.exp(2j * np.pi * np.arange(90) / 90)[:, None, None]
    assert search.next_pattern() is None
    assert abs(field(search.best())) > 0.9 * (terms * turns).real.max(2).sum(1).max()


@pytest.mark.parametrize("allowed", [4, 30, 250])
def test_every_reading_counts_even_when_a_board_loses_patterns(allowed, mocker):
    reads, checks = mocker.spy(SimMeter, "read"), itertools.count(1)
    with hil.Bench(lab()) as bench:
        bench.surfaces["ris"].check = lambda: next(checks) % 7 > 0
        run = hil.focus(bench, allowed)
        assert run["readings"] == reads.call_count <= allowed
        assert not bench.source.radiating
        assert hil.measure(bench)["power_db"] == pytest.approx(run["power_db"])
        held = world(bench).codes["ris"]
        hil.set_pattern(bench, steer=40)
        assert hil.set_pattern(bench, run.path)["pattern"] == run["pattern"]
        assert (world(bench).codes["ris"] == held).all()
    with refused("but the bench has"):
        hil.set_pattern(lab({"surfaces.ris.rows": 4, "surfaces.ris.cols": 16}), run.path)


@pytest.mark.parametrize("fault", ["stop", "tone"])
def test_a_spoiled_last_reading_is_not_taken_again(fault, mocker):
    beams = hil.make_codebook(lab(), [0, 40]).codes
    search = ListSearch({"ris": beams})
    search.best = lambda: {"ris": beams[1]}  # so that both final checks are taken
    mocker.patch("hil.daily.focusing.search_for", return_value=search)
    bench, read = hil.Bench(lab()), SimMeter.read

    def spoiled(self):
        bench.interruptions += fault == "stop" and reads.call_count == 4
        return read(self)

    reads = mocker.patch.object(SimMeter, "read", autospec=True, side_effect=spoiled)
    bench.source.check = lambda: fault != "tone" or reads.call_count != 4
    assert hil.focus(bench, 4)["readings"] == reads.call_count == 4


@pytest.mark.parametrize("changes", [{}, RADIO], ids=["meter", "radio"])
def test_focus_matches_the_geometry_and_keeps_its_readings(changes):
    with hil.Bench(lab(SMALL | changes)) as bench:
        hil.set_pattern(bench, focus=[1.0, 0.4, 0.0])
        ideal_db = hil.measure(bench)["power_db"]
        run = hil.focus(bench, 200)
    assert run["power_db"] > ideal_db - 1
    taken = read_measurements(run.path)
    assert (len(taken), taken.phase) == (run["readings"], "known" if changes else "power")


def test_a_search_that_ends_wrong_loses_to_a_pattern_that_it_tried(mocker):
    beams = hil.make_codebook(lab(), [-40, 0, 40]).codes
    search = ListSearch({"ris": beams})
    search.best = lambda: {"ris": beams[0]}
    mocker.patch("hil.daily.focusing.search_for", return_value=search)
    assert hil.focus(lab(), 20)["pattern"] == hil.set_pattern(lab(), steer=0)["pattern"]


def test_a_board_with_fixed_patterns_is_shown_no_others():
    beams = hil.make_codebook(lab(), [-40, 0, 40]).codes
    bench = hil.Bench(lab())
    bench.surfaces["ris"].fixed_patterns = beams
    taken = read_measurements(hil.focus(bench).path)
    assert (taken.codes["ris"] == beams[[0, 1, 2, 1]]).all()


def test_a_first_fixed_pattern_that_is_the_best_raises_no_alarm():
    bench = hil.Bench(lab())
    bench.surfaces["ris"].fixed_patterns = hil.make_codebook(lab(), [0, 40, -40]).codes
    assert hil.focus(bench)["notes"] == []


def test_a_silent_transmitter_is_pointed_out():
    run = hil.focus("sim-meter", 40, overrides={"sources.generator.power_dbm": -150})
    assert "Check that the transmitter is on" in run["notes"][0]


def test_ctrl_c_leaves_the_strongest_pattern_so_far(mocker):
    read, levels_dbm = SimMeter.read, []

    def interrupted(self):
        if len(levels_dbm) == 20:
            mocker.stopall()
            raise KeyboardInterrupt
        levels_dbm.append(read(self))
        return levels_dbm[-1]

    mocker.patch.object(SimMeter, "read", interrupted)
    with hil.Bench(lab()) as bench:
        with pytest.raises(KeyboardInterrupt):
            hil.focus(bench, out="stopped")
        assert not bench.source.radiating
        assert hil.measure(bench)["power_db"] == pytest.approx(max(levels_dbm))
    assert len(read_measurements("stopped")) == 20
