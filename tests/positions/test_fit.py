"""Fits to the simulator's sweeps, whose physics is written apart from the twin's."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.positions import logs
from hil import calibration
from hil.calibration.fitting.data import Part, parts
from hil.calibration.positions.scoring import level_errors, p_value
from hil.calibration.positions.sweep import Sweep
from hil.common.errors import InputError, RunError
from hil.common.seeds import stream
from tests.positions.small import SMALL


def test_power_alone_predicts_new_patterns_at_new_angles(turntable, turntable_twin):
    assert turntable_twin.usable
    for unseen in turntable[1:]:
        measured, (codes,) = unseen.response, unseen.codes.values()
        errors_db = 20 * np.log10(np.abs(turntable_twin.predict(codes, unseen.at) / measured))
        assert np.sqrt(np.mean(errors_db[np.abs(measured) > 10 ** (-75 / 20)] ** 2)) < 1.0


def test_the_geometry_is_the_bench_files(turntable_twin):
    found = turntable_twin.scores.positions["geometry"]
    assert found["cell_order"] == "row by row"
    assert found["sign"] == {"azimuth_deg": 1, "elevation_deg": 1}
    assert found["zero_deg"]["azimuth_deg"] == pytest.approx(SMALL.zero_deg, abs=2)
    assert found["zero_deg"]["elevation_deg"] == pytest.approx(2.2, abs=1.5)  # midway between them
    places = found["antennas"].values()
    assert [abs(place["azimuth_deg"]) for place in places] == pytest.approx([21, 21], abs=4)
    assert sum(1 / place["distance_m"] for place in places) == pytest.approx(1.3, rel=0.25)
    assert found["element_exponent"] == pytest.approx(0.5, abs=0.2)


def test_complex_two_bit_data_from_a_moving_receiver_with_other_conventions():
    case = replace(SMALL, moving="receiver", has_phase=True, surface=SMALL.surface | {"bits": 2})

    def relabelled(log):
        at = log.at | {"azimuth_deg": 300 - log.at["azimuth_deg"]}
        return replace(log, codes={"ris": log.codes["ris"].swapaxes(-1, -2).copy()}, at=at)

    log, unseen, _ = map(relabelled, logs(case, 1))
    twin = calibration.fit(log)
    found = twin.scores.positions["geometry"]
    assert (found["cell_order"], found["sign"]["azimuth_deg"]) == ("column by column", -1)
    assert found["zero_deg"]["azimuth_deg"] == pytest.approx(300 - case.zero_deg, abs=3)
    error = twin.predict(unseen.codes, unseen.at) - unseen.response
    assert np.linalg.norm(error) < 0.2 * np.linalg.norm(unseen.response)


def test_held_out_readings_steer_nothing_and_wrong_ones_make_the_twin_unusable(turntable):
    log = turntable[0]
    log = log.rows((log.at["elevation_deg"] == 7) & (log.pattern < 12))
    held = parts(log.patterns)[log.pattern] == Part.HELD_OUT
    response = log.response.copy()
    response[held] = np.roll(response[held], 7, axis=0)
    honest, spoiled = calibration.fit(log), calibration.fit(replace(log, response=response))
    at = {"azimuth_deg": log.at["azimuth_deg"]}
    assert np.array_equal(honest.predict(log.codes, at), spoiled.predict(log.codes, at))
    with pytest.raises(RunError, match="No geometry explains"):
        spoiled.require_usable()
    with pytest.raises(InputError, match="elevation_deg was always 7"):
        honest.predict(log.codes, at | {"elevation_deg": 0})


def test_correlated_positions_are_not_counted_as_independent_evidence():
    """The twin here is as good as the mean and no better. Each curve has four free numbers."""
    rng, angles = stream(0, "null"), np.linspace(0, 1, 300)
    shapes, held = np.cos(np.pi * np.outer(angles, np.arange(4))), parts(27) == Part.HELD_OUT
    positions, p_values = np.c_[angles, 0 * angles], []
    for _ in range(300):
        truth, other = shapes @ rng.standard_normal((2, 4, 27)) + 0j
        sweep = Sweep(positions, np.zeros((27, 1)), truth, np.ones(truth.shape, bool))
        p_values.append(p_value(sweep, held, 0.5 * truth + 0.75**0.5 * other))
    assert np.mean(np.less(p_values, 0.005)) <= 0.015
    assert np.mean(np.less(p_values, 0.1)) <= 0.15
    assert p_value(sweep, held, truth + 0.1 * other) < 0.005


def test_errors_on_the_lobes_by_hand():
    levels_db = np.array([[0.0, 2, 4, 20], [10, 10, 10, 13]])
    sweep = Sweep(np.eye(2), np.zeros((4, 1)), 10 ** (levels_db / 20), np.ones((2, 4), bool))
    errors = level_errors(sweep, np.arange(4) == 3, sweep.values * 10 ** (np.c_[[1, 7]] / 20))
    assert errors["lobes"] == pytest.approx({"readings": 1, "rmse_db": 1, "mean_rmse_db": 18})
    assert errors["rmse_db"] == pytest.approx(5)
    assert errors["mean_rmse_db"] == pytest.approx(np.sqrt((18**2 + 3**2) / 2))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda log: replace(log, provenance={}), "--moving"),
        (lambda log: log.rows(log.pattern < 9), "9 distinct patterns"),
        (lambda log: replace(log, at={"azimuth_deg": np.arange(len(log))}), "round them"),
        (lambda log: replace(log, at=log.at | {"range_m": log.pattern}), "not with range_m"),
        (lambda log: replace(log, response=np.ones_like(log.response)), "nothing to fit"),
    ],
)
def test_a_sweep_that_cannot_be_fitted_is_refused(turntable, changed, message):
    with pytest.raises(InputError, match=message):
        calibration.fit(changed(turntable[0]))
