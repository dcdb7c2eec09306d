"""Study files: their points, and what is refused before anything runs."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hil
from hil import config
from hil.common.errors import InputError
from hil.studies.file import Grid
from hil.studies.inputs import Inputs
from hil.studies.trials import checked_trials
from tests.studies.rig import write_study

SHAPES = {"digits": (8, 8), "cifar-10": (3, 32, 32)}
SNR = "fading.snr_db"
TYPED = """
[study]
experiment = "minn-fading"
seeds = [3, 5]

[settings]
Training.Epochs = 9
"model.dropout" = 0.2

[grid]
fading.snr_db = [0, 10]

[[cases.system]]
name = "small"
settings.fading.surfaces.ris = { rows = 4, cols = 4 }

[[cases.system]]
name = "on a bench"
experiment = "minn-digits"
ignores = ["fading.snr_db"]

[quick]
settings.training.epochs = 2

[paper]
seeds = 4
grid.fading.snr_db = [0, 5, 10]
"""


@pytest.fixture
def typed(tmp_path):
    (tmp_path / "typed.toml").write_text(TYPED)
    return tmp_path / "typed.toml"


def test_cases_cross_the_grid(typed):
    grid = Grid.load(typed)
    assert [tuple(point.values.values()) for point in grid.points] == [
        ("small", 0),
        ("small", 10),
        ("on a bench", 0),
        ("on a bench", 10),
    ]
    fixed = {"training.epochs": 2, "model.dropout": 0.2}
    size = {"fading.surfaces.ris.rows": 4, "fading.surfaces.ris.cols": 4}
    assert grid.points[1].overrides == fixed | size | {SNR: 10}
    assert grid.points[3].overrides == fixed
    assert grid.points[3].sources.experiment == "minn-digits"
    keys = [trial.job.key for trial in checked_trials(grid, Inputs(), None, "cpu")]
    assert (len(keys), len(set(keys))) == (8, 6)  # the case that ignores the SNR runs once a seed


def test_a_scale_and_then_the_caller_have_the_last_word(typed):
    paper = Grid.load(typed, "Paper")
    assert (paper.table.seeds, paper.axes[SNR]) == ([0, 1, 2, 3], [0, 5, 10])
    assert paper.settings["training.epochs"] == 9
    asked = Grid.load(typed, "paper", {"study.seeds": [8], SNR: 7, "training.epochs": 1})
    assert (asked.table.seeds, asked.axes[SNR]) == ([8], [7])
    assert asked.points[0].overrides["training.epochs"] == 1
    with pytest.raises(InputError, match=r"--set and cases\.system both set"):
        Grid.load(typed, overrides={"fading.surfaces.ris.rows": 9})


@given(st.lists(st.lists(st.integers(), min_size=1, max_size=4, unique=True), max_size=4))
def test_every_combination_is_a_point_once(axes):
    grid = {f"model.key{index}": values for index, values in enumerate(axes)}
    tables = {"study": {"experiment": "any"}, "grid": grid}
    points = Grid.load(config.Document(tables, "drawn", config.PRESETS)).points
    combinations = {tuple(point.overrides[key] for key in grid) for point in points}
    assert len(points) == len(combinations) == math.prod(map(len, axes))
    assert all(v in values for c in combinations for v, values in zip(c, axes, strict=True))


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ({"grid": {SNR: [0, 999]}}, {}, "at fading.snr_db = 999: .*less than or equal to 200"),
        ({"grid": {"training.epoch": [1]}}, {}, "did you mean 'epochs'"),
        ({"grid": {SNR: 3}}, {}, "grid.fading.snr_db: input should be a valid list"),
        ({"grid": {SNR: []}}, {}, "at least one value"),
        ({"grid": {SNR: [1, 1]}}, {}, "none twice"),
        ({"grid": {"experiment.seed": [1, 2]}}, {}, "set by study.seeds"),
        ({"grid": {"simulation.seed": [1, 2]}}, {}, "this run uses none"),
        ({"grid": {f"model.k{n}": list(range(99)) for n in range(99)}}, {}, "limit is 10,000"),
        ({"study": {"seeds": 10**12}}, {}, "number of seeds is 1 to 10,000"),
        ({"study": {"seeds": [1, 1]}}, {}, "none twice"),
        ({"study": {"twin": "absent"}}, {}, "no twin here"),
        ({"settings": {"fading.surfaces.ris.cell_table": "absent.csv"}}, {}, "no such file"),
        ({"cases": {"seed": [{"name": "a"}]}}, {}, "no other column"),
        ({"cases": {"c": [{"name": "a", "ignores": SNR}]}}, {}, "neither the grid nor"),
        ({"grid": {SNR: [1]}, "cases": {"c": [{"name": "a", "settings": {SNR: 2}}]}}, {}, "both"),
        ({"grid": {SNR: [1]}, "plots": [{"x": "fading.snr"}]}, {}, "mean 'fading.snr_db'"),
        ({}, {"scale": "paper"}, "has no paper scale"),
        ({}, {"scale": "quik"}, "did you mean 'quick'"),
        ({}, {"workers": 0}, "at least one worker"),
        ({}, {"scheduler": ""}, "tcp://HOST:PORT"),
        ({}, {"device": "abacus"}, "cannot compute on device"),
    ],
)
def test_a_wrong_study_is_refused_before_any_trial(tmp_path, ran, tables, options, message):
    with pytest.raises(InputError, match=message):
        hil.sweep(write_study(tmp_path, **tables), out=tmp_path / "out", **options)
    assert not ran
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", config.presets("study"))
@pytest.mark.parametrize("scale", ["quick", "paper"])
def test_each_point_of_a_preset_is_an_experiment_of_its_own(name, scale, monkeypatch):
    def blank_images(name, _):
        images = np.zeros((20, *SHAPES.get(name, (28, 28))), np.uint8)
        images[0] = 1  # a diffractive network needs two shades
        return [images, np.arange(20) % 10] * 2, 1.0, tuple("0123456789"), b""

    monkeypatch.setattr("hil.data.sets._built_in", blank_images)
    monkeypatch.setattr(Inputs, "tree", lambda *_: {})
    grid = Grid.load(name, scale, {"study.seeds": 1})
    trials = checked_trials(grid, Inputs(), None, "cpu")
    asked = {repr((point.sources, point.overrides)) for point in grid.points}  # less `ignores`
    assert len({trial.job.key for trial in trials}) == len(asked) > 1
