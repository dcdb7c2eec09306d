"""A few paths as the prior of `focus` and of a small calibration, against closed-form rooms."""

import numpy as np
import pytest
import torch
from scipy import special

import hil
from hil.calibration.fitting.data import Data, Part, parts
from hil.calibration.fitting.few_paths import FewPaths
from hil.calibration.paths.magnitudes import Expected, equations
from hil.calibration.paths.search import PathSearch
from hil.calibration.paths.waves import Aperture, Waves
from hil.common.geometry import Antennas
from hil.common.seeds import complex_normal
from hil.sounding.campaign import CalibrationSettings, sound_to_floor
from hil.sounding.steering import Steering

BOARD = {"surfaces.ris.rows": 10, "surfaces.ris.cols": 10}


def unplaced(**changes):
    keys = {f"surfaces.ris.{key}": value for key, value in changes.items()}
    return hil.Bench("sim-meter", BOARD | keys).layout.model_copy(update={"antennas": Antennas()})


def two_paths(layout):
    """Spherical waves between two near horns, and a weaker one by way of a wall."""
    cells_m = layout.surfaces["ris"].positions_m()[0]

    def wave(point_m):
        return np.exp(-2j * np.pi * np.linalg.norm(cells_m - point_m, axis=1) / layout.wavelength_m)

    return wave([0.4, -0.2, 0]) * (wave([0.5, 0.5, 0.1]) + 0.35 * wave([2, -1, 1]))


def shortfall_db(layout, weights, static, readings, has_phase=False):
    spec, search = layout.surfaces["ris"], PathSearch(layout, readings, has_phase, seed=0)
    table = np.array(spec.table)

    def field(codes):
        return static + table[layout.checked(codes)["ris"].ravel()] @ weights

    for _ in range(readings):
        if codes := search.next_pattern():
            search.record(
                codes, np.full((1, 1, 1), field(codes) if has_phase else abs(field(codes)))
            )
    terms = np.zeros(spec.control_count, complex)
    np.add.at(terms, spec.controls.ravel(), weights)
    turns = np.exp(2j * np.pi * np.arange(180) / 180)
    best = (turns * static).real + (turns[:, None, None] * np.outer(terms, table)).real.max(2).sum(
        1
    )
    return 20 * np.log10(best.max() / abs(field(search.best())))


@pytest.mark.parametrize(
    ("changes", "static", "readings", "has_phase"),
    [
        ({}, 0, 50, False),
        ({}, 200j, 50, False),
        ({"bits": 2}, 5, 50, False),
        ({"tied": "columns"}, 0, 30, False),
        ({}, 5, 25, True),
    ],
)
def test_half_a_greedy_pass_finds_two_paths(changes, static, readings, has_phase):
    layout = unplaced(**changes)
    assert shortfall_db(layout, two_paths(layout), static, readings, has_phase) < 0.7


def test_free_weights_are_learned_as_the_readings_allow():
    weights = complex_normal(np.random.default_rng(0), 36)
    assert shortfall_db(unplaced(rows=6, cols=6), weights, 0, 130) < 1


def test_the_sums_over_all_waves_are_those_written_out():
    layout = unplaced(rows=5, cols=7)
    aperture = Aperture(layout.surfaces["ris"], layout.wavelength_m)
    waves, values = (
        Waves(aperture, aperture.chirps, 2),
        complex_normal(np.random.default_rng(0), 35),
    )
    written_out = np.exp(1j * waves.phases(np.arange(waves.count))) @ values
    assert waves.sums(values) == pytest.approx(written_out, abs=1e-4)


def test_a_magnitude_moves_the_mean_as_the_rice_posterior_does():
    mean, power, magnitude = 2 * np.exp(0.7j), 1.0, 1.6
    turn, target, variance = equations(
        np.array([magnitude]), Expected(np.array([mean]), np.array([power]), np.zeros(1))
    )
    after = (2 / (power / 2) + target[0] / variance[0]) / (1 / (power / 2) + 1 / variance[0])
    concentration = 2 * magnitude * 2 / power
    assert turn[0] == pytest.approx(np.exp(-0.7j))
    assert after == pytest.approx(
        magnitude * special.i1(concentration) / special.i0(concentration), rel=0.01
    )


def test_fewer_probes_than_cells_give_a_twin_from_phase():
    layout, rng = unplaced(), np.random.default_rng(0)
    codes, weights = layout.random_codes(260, rng)["ris"], two_paths(layout)
    response = (3 + (1 - 2.0 * codes.reshape(260, -1)) @ weights).reshape(-1, 1, 1, 1)
    twin = hil.calibration.fit(hil.calibration.Measurements(layout, codes[:60], response[:60]))
    assert (twin.scores.model, twin.usable) == ("few paths", True)
    assert np.mean(np.abs(twin.predict(codes[60:]) - response[60:]) ** 2) < 0.1 * response.var()


def test_a_small_budget_on_a_meter_gives_a_twin_that_knows_the_beam(tmp_path):
    with hil.Bench("sim-meter", BOARD, opening="test") as bench:
        twin, sounding = hil.calibrate_bench(
            bench, CalibrationSettings(probes=100), folder=tmp_path
        )
        assert (twin.usable, sounding.measurements.patterns) == (True, 100)
        assert bench.writes <= 125
        assert twin.scores.nmse_db < -8
        power = np.abs(sounding.measurements.response.ravel()) ** 2
        best = sounding.measurements.codes["ris"][power.argmax()]
        assert power.max() > 10 * np.median(power[:8])
        assert abs(twin.predict(best[None]).item()) ** 2 == pytest.approx(power.max(), rel=0.3)


def test_only_training_readings_steer_and_a_resumed_run_keeps_its_patterns():
    with hil.Bench("sim-meter", BOARD, opening="test") as bench:
        taken = sound_to_floor(bench, CalibrationSettings(probes=30), 0).measurements
    unseen = parts(taken.patterns)[taken.pattern] != Part.TRAIN
    chosen = []
    for gain in (1, 50):
        codes = bench.layout.random_codes(40, np.random.default_rng(1))
        steering = Steering(bench.layout, codes, 0)
        steering.carry_on(taken)
        response = taken.response * np.where(unseen, gain, 1)[:, None, None, None]
        steering.choose(30, hil.calibration.Measurements(taken.layout, taken.codes, response))
        chosen.append(codes["ris"][:31])
    assert (chosen[0] == chosen[1]).all()
    assert {row.tobytes() for row in chosen[0][:30]} == {r.tobytes() for r in taken.codes["ris"]}


def test_a_refit_to_rows_in_another_order_keeps_the_fit():
    layout = unplaced()
    weights, search, codes = two_paths(layout), PathSearch(layout, 70, False, seed=0), []
    for _ in range(70):
        codes.append(search.informative_pattern()["ris"])
        field = (1 - 2.0 * codes[-1].ravel()) @ weights
        search.record({"ris": codes[-1]}, np.full((1, 1, 1), abs(field)))
    response = np.abs((1 - 2.0 * np.reshape(codes, (70, -1))) @ weights).reshape(-1, 1, 1, 1)
    log = hil.calibration.Measurements(layout, np.array(codes), response, "power")
    paths = FewPaths(layout, False, 0, torch.device("cpu"))
    for rows in (np.arange(60), np.arange(60)[::-1]):
        assert paths.fit(Data.of(log.rows(rows), "cpu"))
        predicted = np.abs(paths.model.predict(log.rows(slice(60, None)).codes))
        assert predicted == pytest.approx(response[60:], abs=0.1 * response.max())
