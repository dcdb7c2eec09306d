"""Probing and training a surface whose cells are tied."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

import hil
from hil.calibration import load_twin
from hil.calibration.states import states_of
from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Layout
from hil.doctor.examination import diagnose
from hil.layers.search import find_states
from hil.layers.surfaces import SurfaceWeights
from hil.loop.plan import MAIN, Plan
from hil.loop.training import untrained
from hil.sounding.campaign import CalibrationSettings
from hil.sounding.cascade import CascadeProbes
from hil.sounding.designs import design
from hil.training import discrete

BENCH = Path(__file__).with_name("tied-bench.toml")
GROUPS = ((7, 1, 1, 7), (5, 5, 1, 3))


def layout_of(tied, rows=2, cols=4, layers=1, table=(1, 1j, -1, -1j)):
    spec = SurfaceSpec(
        layers=layers, rows=rows, cols=cols, table=table, pitch_m=(0.02, 0.02), gap_m=0.1, tied=tied
    )
    return Layout(frequency_hz=5e9, tx=1, rx=1, surfaces={"ris": spec})


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tied") / "twin"
    hil.calibrate(BENCH, out=folder, overrides={"calibration.model": "affine"})
    return folder


@pytest.fixture(scope="module")
def every_pattern():
    """All 64 patterns, and the true power of each in dB."""
    bench = hil.Bench(BENCH)
    columns = np.array(list(itertools.product((0, 1), repeat=6)), np.uint8)
    codes = columns[:, None, None].repeat(4, 2)
    room = bench.surfaces["ris"].world.room
    responses = np.array([room.response({"ris": c}, np.zeros(1)).item() for c in codes])
    return codes, 20 * np.log10(np.abs(responses))


def test_calibrate_and_focus_end_where_no_column_can_gain(calibrated, every_pattern, tmp_path):
    twin = load_twin(calibrated)
    assert twin.layout.surfaces["ris"].tied == "columns"
    assert twin.scores.nmse_db < -10  # the quick affine model leaves the coupling out
    result = hil.run("focus", bench=BENCH, twin=calibrated, out=tmp_path / "run", report=False)
    plan = Plan.make("focus", BENCH, None, None, "cpu")
    models = untrained(plan, twin)
    models.load(result.path)
    (found,) = models.systems[MAIN].surfaces.codes()["ris"]
    codes, power_db = every_pattern
    columns_apart = (codes != found)[:, 0, 0].sum(1)
    reached_db = power_db[columns_apart == 0].item()
    assert reached_db > power_db[columns_apart == 1].max()
    assert reached_db > np.median(power_db) + 3


def test_the_search_of_a_linear_layer_reaches_what_tied_patterns_give(calibrated, every_pattern):
    twin = load_twin(calibrated)
    targets = torch.tensor(twin.predict(every_pattern[0][::7])[:, :, 0, 0], dtype=torch.complex64)
    codes, reached = find_states(twin, targets, (0, 0), 0)
    assert np.allclose(twin.predict(codes)[:, :, 0, 0], reached, atol=1e-3 * twin.level)
    assert (reached - targets).abs().median() < 0.5 * twin.level


def test_the_doctor_passes_a_tied_board():
    assert not [f for f in diagnose(BENCH).findings if f.status == "failed"]


@pytest.mark.parametrize("kind", ["random", "orthogonal"])
def test_probes_are_distinct_and_move_every_control(kind):
    layout = layout_of(GROUPS, layers=2)
    codes = design(layout, 60, kind, 0)
    flat = layout.checked(codes, batch=True)["ris"].reshape(60, -1)
    assert len(np.unique(flat, axis=0)) == 60
    assert np.linalg.matrix_rank(flat) == 8


def test_the_default_probes_follow_the_controls():
    budget = CalibrationSettings().budget
    assert budget(layout_of("columns", 32, 32)) == budget(layout_of(None, 1, 32)) == 192
    assert budget(layout_of("columns", 32, 6, table=(1, -1))) == 64
    with pytest.raises(InputError, match="only 16"):
        CalibrationSettings().patterns(layout_of("rows"), 0)


def test_a_cascade_has_one_term_for_each_control():
    layout, rng = layout_of(GROUPS), np.random.default_rng(0)
    probes, cells = CascadeProbes.of(layout), rng.normal(size=(2, 4))
    responses = 3 + (1j ** layout.checked(probes.codes, batch=True)["ris"] * cells).sum((1, 2, 3))
    sums = [cells[np.equal(GROUPS, group)].sum() for group in (1, 3, 5, 7)]
    assert np.allclose(probes.solver @ responses[: probes.probes], [3, *sums])


@pytest.mark.parametrize("continuous", [False, True])
def test_a_weight_is_a_control_and_feels_all_its_cells(continuous):
    weights = SurfaceWeights(layout_of("columns", layers=2), 3, continuous)
    weights.scramble(np.random.default_rng(0))
    (wanted,) = weights.parameters()
    response = weights()["ris"].response
    assert (wanted.shape, response.shape) == ((3, 2, 4), (3, 2, 2, 4))
    assert torch.equal(response[:, :, 0], response[:, :, 1])
    if not continuous:
        (response.real * torch.tensor([[1.0], [2.0]])).sum().backward()
        assert torch.equal(wanted.grad, torch.full_like(wanted, 3))
        with pytest.raises(InputError, match="tied by columns"):
            weights.set_codes({"ris": np.arange(48).reshape(3, 2, 2, 4) // 4 % 2})


@pytest.mark.parametrize(("search", "steps"), [("greedy", 96), ("conditional_mean", 400)])
def test_a_discrete_search_moves_whole_groups(search, steps, mocker):
    layout = layout_of(GROUPS)
    system = mocker.Mock(layout=layout, surfaces=SurfaceWeights(layout, 2))
    goal = layout.random_codes(2, np.random.default_rng(1))

    def objective(codes):
        spec = layout.surfaces["ris"]
        return float(spec.to_controls(spec.checked(codes["ris"], batch=True) != goal["ris"]).sum())

    objective.system = system
    assert discrete.sweep_length(system) == 2 * 4 * 3
    getattr(discrete, search)(objective, steps, np.random.default_rng(0), "")
    assert torch.equal(system.surfaces()["ris"].codes, states_of(goal, layout)["ris"].codes)


def test_a_bench_that_is_wired_otherwise_is_refused():
    layout_of("columns").require_same(layout_of((2, 1)), "the twin")
    with pytest.raises(InputError, match=r"tied by columns \(4 controls\).*no tied cells \(8"):
        layout_of("columns").require_same(layout_of(None), "the twin")
