"""What a run says that its surface added."""

import html

import numpy as np
import pytest
import torch
from scipy import stats
from typer.testing import CliRunner

import hil
from hil.cli import app
from hil.cli.loop import shown
from hil.common import intervals
from hil.loop.contribution import note_measured
from hil.loop.scoring import note_score
from hil.report import facts
from hil.runs.folder import Run
from hil.training.tally import Accuracy, SquaredError


def accuracy(right):
    tally = Accuracy(("wrong", "right"))
    tally.add(torch.eye(2)[torch.tensor(right).long()], torch.ones(len(right), dtype=torch.long))
    return tally


def squared_error(errors):
    tally, targets = SquaredError(), torch.arange(len(errors), dtype=torch.float64)[:, None]
    tally.add(targets + torch.tensor(errors)[:, None], targets)
    return tally


def added(main, control):
    run = Run(None, {})
    note_score(run, None, "over_the_air", main)
    note_score(run, None, "fixed_surface", control)
    note_measured(run, "fixed_surface", main, control, 1)
    return run["surface_added"]


def paired(both, only_main, only_control, neither):
    counts = [both, only_main, only_control, neither]
    return added(*(accuracy(np.repeat(right, counts)) for right in ([1, 1, 0, 0], [1, 0, 1, 0])))


def test_the_interval_is_newcombes_for_paired_shares():
    # His method 10 in its own terms: Wilson's limits, and the table's corrected phi coefficient.
    one, other = (stats.binomtest(k, 50).proportion_ci(method="wilson") for k in (48, 38))
    phi = (36 * 0 - 12 * 2) / np.sqrt(48 * 2 * 38 * 12)
    below, above = 0.96 - one.low, other.high - 0.76
    low = 0.2 - np.sqrt(below**2 - 2 * phi * below * above + above**2)
    assert paired(36, 12, 2, 0)["interval"][0] == pytest.approx(low)


@pytest.mark.parametrize(
    ("only_main", "only_control"), [(0, 0), (3, 0), (12, 8), (10, 0), (30, 10), (2, 14)]
)
def test_the_verdict_is_mcnemars(only_main, only_control):
    found, differing = paired(300, only_main, only_control, 100), only_main + only_control
    wanted = "within chance"
    if differing and stats.binomtest(only_main, differing).pvalue < 0.05:
        wanted = "better" if only_main > only_control else "worse"
    assert found["verdict"] == wanted
    assert found["interval"][0] < found["difference"] < found["interval"][1]
    assert ("added nothing measurable" in found["statement"]) == (wanted == "within chance")
    assert ("did harm" in found["statement"]) == (wanted == "worse")


def test_a_smaller_error_is_better():
    errors = np.random.default_rng(0).normal(size=200)
    small, large = squared_error(errors), squared_error(1.5 * errors)
    assert "surface lowered the mean squared error by" in added(small, large)["statement"]
    assert "did harm. It raised the mean squared error by" in added(large, small)["statement"]


def test_a_score_of_the_users_own_is_not_judged():
    class Own:
        metric = "delay_s"

        def __init__(self, value):
            self.value = value

        def interval(self, draws):
            return self.value - 0.3, self.value + 0.3

    found = added(Own(1.0), Own(3.0))
    assert found["verdict"] == "different"
    assert found["interval"] == pytest.approx([-2 - 0.18**0.5, -2 + 0.18**0.5])


def test_a_perfect_null_has_an_interval():
    nothing = (-np.inf, -np.inf)
    assert intervals.difference(-np.inf, nothing, -40, (-41, -39), 0) == nothing


def test_the_json_the_terminal_and_the_page_agree(small_run):
    found, figures = small_run.summary()["surface_added"], small_run["accuracy"]
    assert found["against"] == "fixed_surface"
    assert found["difference"] == figures["over_the_air"] - figures["fixed_surface"]
    assert found["statement"].startswith("The surface added nothing measurable")  # at full power
    assert found["statement"] in shown(small_run).lines
    assert found["statement"] in html.unescape(small_run.report.read_text(encoding="utf-8"))


def test_scrambled_does_not_stand_in_for_retrained_ends(tmp_path):
    settings = {"training.epochs": 0, "data.test_samples": 10, "experiment.controls": ["scrambled"]}
    found = hil.run("minn-fading", overrides=settings, out=tmp_path, report=False)["surface_added"]
    assert found["verdict"] == "not measured"
    assert """--set 'experiment.controls=["scrambled","fixed_surface"]'""" in found["statement"]


def test_a_link_is_judged_by_its_symbol_errors(tmp_path):
    settings = {"training.epochs": 1, "data.test_samples": 16, "experiment.controls": ["scrambled"]}
    settings |= {"data.train_samples": 512, "model.baselines": []}
    found = hil.run("sis-4qam", overrides=settings, out=tmp_path, report=False)["surface_added"]
    assert (found["against"], found["verdict"]) == ("scrambled", "better")
    assert "lowered the symbol error rate" in found["statement"]


@pytest.mark.parametrize(("goal", "verb"), [("maximise", "raised"), ("null", "lowered")])
def test_a_meters_levels_are_in_dbm_and_their_difference_in_db(goal, verb, tmp_path):
    settings = {"surfaces.ris.rows": 3, "surfaces.ris.cols": 3, "model.goal": goal}
    settings |= {"calibration.probes": 60, "calibration.model": "affine", "training.epochs": 5}
    run = hil.run("focus", "sim-meter", overrides=settings, out=tmp_path, report=False)
    rows = dict(facts.tables(run.metrics)["Result"])
    assert rows["power, over the air"].count(" dBm") == 3
    assert run["surface_added"]["verdict"] == "better"
    size = abs(run["power_db"]["over_the_air"] - run["power_db"]["scrambled"])
    assert f"{verb} the received power by {size:.2f} dB (" in run["surface_added"]["statement"]


@pytest.mark.parametrize(
    ("options", "preset"), [([], "minn-demo"), (["--bench", "sim-ris"], "minn-digits")]
)
def test_the_demo_is_weak_only_on_its_own_bench(options, preset, small_run, mocker):
    run = mocker.patch.object(hil, "run", return_value=small_run)
    assert CliRunner().invoke(app, ["demo", *options]).exit_code == 0
    assert run.call_args.args[0] == preset
