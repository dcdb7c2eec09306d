"""Beams from geometry, against closed forms and against the simulator's own physics."""

import itertools

import numpy as np
import pytest

import hil
from hil.daily.numbers import angles
from hil.daily.steering import Steering
from tests.daily.rig import CARRIER_HZ, TILT, lab, refused

WAVENUMBER = 2 * np.pi * CARRIER_HZ / 299_792_458
ALONE = {"antennas": {}, "sources": {}, "meters": {}, "positioners": {}}


def steering(changes):
    return Steering(hil.Bench(lab(changes)).layout)


def peak_deg(bench, positioner, angles_deg):
    levels_db = []
    for angle_deg in angles_deg:
        bench.move({positioner: angle_deg})
        levels_db.append(hil.measure(bench)["power_db"])
    return angles_deg[np.argmax(levels_db)]


def test_the_cells_nearer_to_the_target_lag():
    beams = steering(ALONE | {"surfaces.ris.bits": 8})
    cells = np.exp(2j * np.pi * beams.toward(30, 20)["ris"][0] / 256)
    # At half a wavelength's pitch. Columns count to the right, and rows downward.
    along = -np.pi * np.sin(np.deg2rad(30)) * np.cos(np.deg2rad(20))
    assert np.angle(cells[:, 1:] / cells[:, :-1]) == pytest.approx(along, abs=0.035)
    down = np.pi * np.sin(np.deg2rad(20))
    assert np.angle(cells[1:] / cells[:-1]) == pytest.approx(down, abs=0.035)
    assert "a wave from straight ahead" in beams.notes[0]


@pytest.mark.parametrize("table", ["1,0\n-1,0", "0.5,0\n-0.3,0.8"])
def test_no_one_bit_pattern_gives_a_stronger_beam(table, tmp_path):
    (tmp_path / "cells.csv").write_text(f"re,im\n{table}\n")
    surface = {"driver": "sim", "rows": 1, "cols": 10, "cell_table": str(tmp_path / "cells.csv")}
    beams = steering(ALONE | {"surfaces.ris": surface})
    cells = np.loadtxt(table.splitlines(), delimiter=",") @ [1, 1j]
    every = cells[np.array(list(itertools.product([0, 1], repeat=10)))]
    for azimuth_deg in (-50, -7, 13, 38):
        paths = np.exp(1j * np.pi * np.arange(10) * np.sin(np.deg2rad(azimuth_deg)))
        found = abs(cells[beams.toward(azimuth_deg)["ris"].ravel()] @ paths)
        assert found >= 0.999 * np.abs(every @ paths).max()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"surfaces.ris.tied": "columns", "antennas.tx_m": [[2.0, -0.8, 0.0]]},
        {
            "surfaces.ris.azimuth_deg": 90,
            "surfaces.ris.position_m": [1.0, 2.0, 0.0],
            "antennas": {"tx_m": [[1.2, 2.5, 0.0]], "rx_m": [[1.0, 7.0, 0.0]]},
        },
        {"surfaces.ris.layers": 2, "surfaces.ris.gap_m": 0.05, "antennas.tx_m": [[-0.4, 0.1, 0.0]]},
    ],
    ids=["free", "tied", "turned", "stack"],
)
def test_a_beam_peaks_where_it_was_steered(changes):
    with hil.Bench(lab(changes)) as bench:
        for azimuth_deg in (-36, 18):
            hil.set_pattern(bench, steer=azimuth_deg)
            assert abs(peak_deg(bench, "arm", np.arange(-60, 61, 3)) - azimuth_deg) <= 3


def test_elevation_is_upward():
    with hil.Bench(lab(TILT)) as bench:
        hil.set_pattern(bench, steer="-20,24")
        bench.move({"arm": -20})
        assert abs(peak_deg(bench, "tilt", np.arange(-45, 46, 3)) - 24) <= 3


def test_a_near_focus_adds_every_cell_in_phase():
    tx_m, rx_m = np.array([0.5, -0.2, -0.1]), np.array([0.25, 0.15, 0.05])
    with hil.Bench(lab({"antennas.rx_m": [rx_m.tolist()], "surfaces.ris.bits": 6})) as bench:
        hil.set_pattern(bench, focus=rx_m)
        level_dbm = hil.measure(bench)["power_db"]
        spec = bench.layout.surfaces["ris"]
    amplitude = np.ones(64)
    for point_m in (tx_m, rx_m):  # each antenna has 10 dBi, and a cell its projected area
        distance_m = np.linalg.norm(point_m - spec.positions_m()[0], axis=1)
        area_m2 = np.prod(spec.pitch_m) * point_m[0] / distance_m
        amplitude *= np.sqrt(10 * area_m2 / (4 * np.pi)) / distance_m
    assert level_dbm == pytest.approx(-10 + 20 * np.log10(amplitude.sum()), abs=0.1)


@pytest.mark.usefixtures("no_reports")
@pytest.mark.parametrize("routes", [[], [["ris", "far"]]], ids=["side by side", "in series"])
def test_a_search_hardly_improves_on_a_focus_by_two_surfaces(routes):
    far = {"driver": "sim", "rows": 4, "cols": 4, "bits": 2, "position_m": [1.0, 0.5, 0.0]}
    changes = {"surfaces.far": far | {"azimuth_deg": 180}, "antennas.routes": routes}
    changes |= {"surfaces.ris.rows": 4, "surfaces.ris.cols": 4, "antennas.rx_m": [[0.4, 0.8, 0.1]]}
    with hil.Bench(lab(changes)) as bench:
        text = hil.set_pattern(bench, focus="0.4,0.8,0.1")["pattern"]
        level_dbm = hil.measure(bench)["power_db"]
        assert hil.focus(bench, 400)["power_db"] < level_dbm + 0.3
        hil.set_pattern(bench, text)
        assert hil.measure(bench)["power_db"] == pytest.approx(level_dbm)


def test_tied_columns_cannot_steer_upward_and_say_so():
    beams = steering(ALONE | {"surfaces.ris.tied": "columns"})
    beams.toward(30)
    assert not any("tied" in note for note in beams.notes)
    beams.toward(0, 20)
    assert "Tied columns steer only in azimuth" in beams.notes[-1]


def test_a_board_with_fixed_patterns_takes_its_nearest_beam():
    fixed = hil.make_codebook(lab(), "-40:40:20").codes
    beams = Steering(hil.Bench(lab()).layout, {"ris": fixed})
    assert (beams.toward(-18)["ris"] == fixed[1]).all()


def test_a_range_includes_both_ends():
    rng = np.random.default_rng(0)
    for first, step, steps, back in rng.integers([-900, 1, 1, 0], [900, 100, 200, 2], (300, 4)):
        expected = (first + (-1) ** back * step * np.arange(steps + 1)) / 10
        assert angles(f"{expected[0]}:{expected[-1]}:{step / 10}", "x").tolist() == list(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-60:2:60", "did you mean -60:60:2"),
        ("0:60:0", "the step must be over 0"),
        ("0:60", "FROM:TO:STEP"),
        ("0:9:1,8", "FROM:TO:STEP"),
        ("0:nan:1", "FROM:TO:STEP"),
        ("0:60:1e-9", "over 100,000"),
        ("10,10", "twice"),
    ],
)
def test_unclear_ranges_are_refused(text, message):
    with refused(message):
        angles(text, "--azimuth")
