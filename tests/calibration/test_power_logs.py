"""Power logs as labs take them: searches, column codebooks, and readings with glitches."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import hil
from benchmarks.power_logs import Board, random_log, search_log
from hil import calibration
from hil.calibration.fitting import amplitudes
from hil.calibration.fitting.data import Part, parts
from hil.calibration.fitting.selection import ModelSelection
from hil.common.errors import InputError, RunError
from hil.common.seeds import complex_normal
from hil.data.sets import DataSettings
from hil.report import facts
from hil.systems.focus import Focus, FocusSettings
from tests.calibration.truths import Multiport, error_db, layout, sounded, spec

SEARCH = Path(__file__).parents[1] / "files" / "greedy-search.csv"


def fit(log, **options):
    return calibration.fit(log, curve=(), **options)


def as_power(probes):
    return replace(probes, response=np.abs(probes.response), phase="power")


def forecast_dbm(twin, codes):
    return 20 * np.log10(np.abs(twin.predict(codes).ravel()))


@pytest.fixture(scope="module")
def searched():
    board = Board.drawn(1)
    log = search_log(board, 1)
    return board, log, fit(log)


def test_a_search_log_is_fitted_and_focused_on(tmp_path):
    fitted = hil.fit(SEARCH, surface="16x16", out=tmp_path / "fit")
    assert fitted["twin"]["rmse_db"] < 0.3
    assert fitted["twin"]["stuck_cells"] == {"surface": []}
    assert ("the same for the mean power", "8.33 dB") in facts.tables(fitted.metrics)["Twin"]
    brief = {"training.epochs": 1, "training.polish_sweeps": 0}
    run = hil.train("focus", twin=fitted.path, overrides=brief, out=tmp_path / "focus")
    # One step finds nothing as good as the log's best, which was read at -62.468 dBm.
    assert run["model"]["proposed_pattern"] == "the best in the log"
    assert run["model"]["best_logged_power_db"] == pytest.approx(-62.468, abs=1e-3)
    assert ("best logged power", "-62.47 dBm") in facts.tables(run.metrics)["Result"]
    low, high = run["intervals"]["on_the_twin"]
    assert -62.7 < low < -62.468 < high < -62.2


def test_a_search_gives_a_true_forecast_of_the_best_pattern(searched):
    board, _, twin = searched
    best = (board.weights.real < 0).astype(np.uint8)[None, None]
    assert twin.scores.rmse_db < 0.3
    assert not any(twin.scores.stuck_cells.values())
    assert forecast_dbm(twin, best) == pytest.approx(board.true_dbm(best), abs=1)


def test_the_uncertainty_grows_away_from_the_log_and_covers_new_readings(searched, tmp_path):
    board, log, twin = searched
    rng, medians = np.random.default_rng(0), []
    for share in (0.01, 0.1, 0.5):
        codes = log.codes["surface"][-200:] ^ (rng.random((200, 1, 16, 16)) < share)
        deviation_db = twin.uncertainty_db(codes).ravel()
        errors_db = forecast_dbm(twin, codes) - board.read_dbm(codes, rng)
        assert np.mean(np.abs(errors_db) < 1.96 * deviation_db) > 0.9
        medians.append(np.median(deviation_db))
    assert 0.02 < medians[0] < medians[1] < medians[2] < 1
    twin.save(tmp_path)
    assert calibration.load_twin(tmp_path).uncertainty_db(codes).ravel() == pytest.approx(
        deviation_db
    )


def test_held_out_readings_steer_neither_the_fit_nor_its_uncertainty():
    log = random_log(Board.drawn(0, side=6), 70, 0)
    held = parts(log.patterns)[log.pattern] == Part.HELD_OUT
    first = fit(log)
    second = fit(replace(log, response=np.where(held[:, None, None, None], 1, log.response)))
    assert np.array_equal(first.predict(log.codes), second.predict(log.codes))
    assert np.array_equal(first.uncertainty_db(log.codes), second.uncertainty_db(log.codes))


def test_a_column_codebook_with_glitches():
    board = Board.drawn(1, static=0.05, noise_db=0.2)
    twin = fit(random_log(board, 200, 1, by_column=True, glitches=0.03))
    columns, cells = (random_log(board, 100, 2, kind).codes["surface"] for kind in (True, False))
    assert "offset coupling" not in twin.scores.candidates
    assert np.median(np.abs(forecast_dbm(twin, columns) - board.true_dbm(columns))) < 0.1
    assert np.median(twin.uncertainty_db(columns)) < 0.4 < 3 < np.median(twin.uncertainty_db(cells))


def test_coupling_between_columns_is_not_ruled_out():
    cells = np.indices((2, 10)).reshape(2, -1)
    coupling = 0.1j * (np.abs(cells[:, :, None] - cells[:, None]).sum(0) == 1)
    truth = Multiport(layout(1, 1, ris=spec(2, 10)), coupling=coupling, static=3)
    codes = np.random.default_rng(0).integers(2, size=(200, 1, 1, 10)).repeat(2, 2)
    selection = ModelSelection(as_power(sounded(truth, 0, codes={"ris": codes})), 0, "cpu", 0.01)
    selection.fit_affine_models("auto")
    selection.fit_networks("auto")
    assert "offset coupling" in [candidate.name for candidate in selection.candidates]


def test_levels_that_add_in_db_get_the_ridge_on_db(tmp_path):
    rng, board = np.random.default_rng(0), Board.drawn(0, side=6)
    codes = rng.integers(2, size=(100, 1, 6, 6), dtype=np.uint8)
    power_dbm = -60 + codes.reshape(100, -1) @ rng.normal(0, 3, 36)
    fit(board.log(codes, power_dbm + rng.normal(0, 0.1, 100))).save(tmp_path)
    twin = calibration.load_twin(tmp_path)
    assert twin.scores.model == "ridge on dB"
    assert forecast_dbm(twin, codes) == pytest.approx(power_dbm, abs=0.4)


@pytest.mark.parametrize("power", [False, True])
def test_a_cell_is_stuck_only_if_the_probes_can_show_it(power):
    board = Board.drawn(0, side=6, static=0.5, noise_db=0.01)
    board.weights[2, 3] = 0
    log = random_log(board, 300, 0)
    if not power:
        noise = 1e-7 * complex_normal(np.random.default_rng(0), 300)
        response = (board.field(log.codes["surface"]) + noise).reshape(-1, 1, 1, 1)
        log = replace(log, response=response, phase="known")
    assert fit(log, model="affine").scores.stuck_cells == {"surface": [(0, 2, 3)]}
    if power:  # too few to tell a dead cell from one in quadrature
        assert not any(fit(log.rows(slice(60))).scores.stuck_cells.values())


@pytest.mark.parametrize("power", [False, True])
def test_tied_cells_share_one_weight(power):
    tied = spec(4, 12, bits=2).model_copy(update={"tied": "columns"})
    truth = Multiport(layout(1, 1, ris=tied), static=3)
    probes = sounded(truth, 80)
    twin = fit(as_power(probes) if power else probes, model="affine")
    assert len(twin.model.weights) == 12
    assert twin.scores.nmse_db < -30
    assert power or error_db(twin, truth) < -40
    assert "groups" not in " ".join(twin.scores.notes)
    with pytest.raises(RunError, match="do not follow the patterns"):  # 80 are enough for 12
        fit(sounded(truth, 80, snr_db=-40), model="affine").require_usable()


@pytest.mark.parametrize("goal", ["maximise", "null"])
def test_focus_keeps_a_surely_better_pattern_and_believes_no_glitch(goal):
    board = Board.drawn(0, side=6, static=2)
    log, sign = random_log(board, 100, 0), 1 if goal == "maximise" else -1
    true_best_dbm = sign * np.max(sign * board.true_dbm(log.codes["surface"]))
    log.response[np.argsort(log.response.real.ravel())[50]] *= 10.0**sign
    twin = fit(log, model="affine")
    system = Focus(FocusSettings(goal=goal), twin.layout, Focus.make_task(DataSettings(), None))
    best = (sign * board.weights.real < 0).astype(np.uint8)[None, None]
    for trained, wanted_dbm in ((best, board.true_dbm(best)), (1 - best, true_best_dbm)):
        system.states.set_codes({"surface": trained})
        system.after_training(hil.TwinChannel(twin))
        assert board.true_dbm(system.states.codes()["surface"]) == pytest.approx(wanted_dbm)


def test_a_twin_with_phase_stores_no_uncertainty():
    probes = sounded(Multiport(layout()), 50)
    with pytest.raises(InputError, match="only a fit to power alone"):
        fit(probes, model="affine").uncertainty_db(probes.codes)


@pytest.mark.parametrize("rows", [7, 30])
def test_both_forms_of_a_step_solve_the_same_least_squares(rows):
    rng = np.random.default_rng(rows)
    features, field, amplitude = (
        complex_normal(rng, rows, 5),
        complex_normal(rng, rows),
        rng.random(rows),
    )

    def along(values):
        response = values[0] + torch.tensor(features) @ torch.complex(values[1:6], values[6:])
        return (response * torch.tensor(field / np.abs(field)).conj()).real

    slopes = torch.autograd.functional.jacobian(along, torch.zeros(11).double()).numpy()
    covariance = np.linalg.inv(slopes.T @ slopes / 0.01 + np.diag([0.1, *[2] * 10]))
    mean = covariance @ slopes.T @ amplitude / 0.01
    readings = amplitudes.Readings(features, amplitude)
    step = amplitudes.Linearised(readings, field, amplitudes.Variances(0.5, 0.01, 0))
    assert step.solve().weights == pytest.approx(mean[1:6] + 1j * mean[6:], abs=1e-5)
    assert step.variance(np.eye(11)) == pytest.approx(covariance.diagonal(), rel=1e-4)
