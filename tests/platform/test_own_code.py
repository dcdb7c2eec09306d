"""A lab's own system and twin model, each in one file of its working folder, in every command."""

import ast
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import hil
from hil.calibration.fitting.data import Part, parts
from hil.cli import app
from hil.config import Document
from hil.training import checkpoint
from tests.loop.test_examples import EXAMPLES, output
from tests.loop.test_resume import stop_at
from tests.small import SMALL_BENCH

SYSTEM, MODEL = "own_system:Repeater", "own_model:LowRank"
EXPERIMENT = f"""
[experiment]
system = "{SYSTEM}"
controls = ["fixed_surface"]

[data]
test_samples = 200

[model]
uses = 3

[training]
epochs = 12
learning_rate = 0.02
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A working folder that holds the two example files."""
    for name in ("own_system", "own_model"):
        shutil.copy(EXAMPLES / f"{name}.py", tmp_path)
        monkeypatch.delitem(sys.modules, name, raising=False)
    (tmp_path / "mine.toml").write_text(EXPERIMENT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("METAHIL_ALLOW", f"{SYSTEM},{MODEL}")
    return tmp_path


def metahil(*arguments, status=0):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    assert result.exit_code == status, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("name", "lines"), [("own_system", 60), ("own_model", 60), ("own_training_loop", 40)]
)
def test_an_example_is_short_and_uses_public_names_alone(name, lines):
    text = (EXAMPLES / f"{name}.py").read_text()
    assert len(text.splitlines()) < lines
    imports = [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.ImportFrom)]
    assert not [node for node in imports if node.module.startswith("hil")]
    assert set(re.findall(r"\bhil\.(\w+)", text)) <= set(dir(hil))


def test_a_system_works_in_every_command(lab, small_run, mocker):
    run = ["run", "mine.toml", "--bench", SMALL_BENCH, "--twin", small_run.path]
    whole = metahil(*run, "--out", "whole")["accuracy"]
    assert whole["over_the_air"] > 0.88
    assert set(whole) == {"over_the_air", "digital", "on_the_twin", "fixed_surface"}

    metahil("train", "mine.toml", "--twin", small_run.path, "--out", "model")
    assert metahil("infer", "model", "--bench", SMALL_BENCH)["accuracy"] == whole
    assert metahil("run", "whole")["accuracy"] == whole

    mocker.patch.object(checkpoint, "EVERY_S", 0)
    stop_at(mocker, checkpoint.Descent, "offer", 5)
    metahil(*run, "--out", "stopped", status=130)
    assert metahil(*run, "--out", "stopped", "--resume")["accuracy"] == whole


def test_a_run_folder_alone_imports_nothing(lab, monkeypatch):
    fading = ["--set", f"experiment.system={SYSTEM}", "--set", "model={}"]
    metahil("run", "minn-fading", *fading, "--set", "training.epochs=1", "--out", "theirs")
    monkeypatch.delenv("METAHIL_ALLOW")
    del sys.modules["own_system"]
    for command in ("infer", "run"):
        assert f"set METAHIL_ALLOW={SYSTEM}" in metahil(command, "theirs", status=2)["error"]
    assert Path(metahil("report", "theirs")["report"]).is_file()
    assert "own_system" not in sys.modules


def reduced_rank_error_db(folder, rank):
    """The held-out error of the example's model in closed form: reduced-rank regression."""
    probes = hil.calibration.Measurements.load(Path(folder, "measurements.h5"))
    part = parts(probes.patterns)[probes.pattern]
    train, held = part == Part.TRAIN, part == Part.HELD_OUT
    cells = 1j ** probes.codes["ris"].reshape(len(probes), -1).astype(int)
    x, y = (v - v[train].mean(0) for v in (cells, probes.response.reshape(len(probes), -1)))
    weights = np.linalg.lstsq(x[train], y[train])[0]
    modes = np.linalg.svd(x[train] @ weights)[2][:rank]
    error = y[held] - x[held] @ weights @ modes.conj().T @ modes
    return 10 * np.log10(np.mean(np.abs(error) ** 2) / y[held].var(0).mean())


def test_a_twin_model_is_fitted_stored_and_trained_on(lab, monkeypatch):
    model = ["--set", f"calibration.model={MODEL}"]
    fitted = metahil("calibrate", SMALL_BENCH, "--probes", 200, *model, "--out", "twin")["twin"]
    assert fitted["model"] == MODEL
    assert fitted["nmse_db"] < -10
    assert fitted["nmse_db"] == pytest.approx(reduced_rank_error_db("twin", rank=4), abs=0.5)
    assert hil.calibration.load_twin("twin").predict(np.zeros((3, 6, 6))).shape == (3, 2, 2, 2)
    run = metahil("run", "mine.toml", "--bench", SMALL_BENCH, "--twin", "twin")
    assert run["accuracy"]["over_the_air"] > 0.85
    monkeypatch.delenv("METAHIL_ALLOW")
    with pytest.raises(hil.InputError, match="METAHIL_ALLOW"):
        hil.calibration.load_twin("twin")


def test_a_class_that_is_no_system_is_refused(monkeypatch):
    monkeypatch.setenv("METAHIL_ALLOW", "pathlib:Path")
    with pytest.raises(hil.InputError, match=r"not a subclass of hil\.System"):
        hil.run(Document({"experiment": {"system": "pathlib:Path"}}, "mine", Path()))


def test_a_training_loop_learns_through_the_bench(small_run, tmp_path, monkeypatch, capsys):
    arguments = [SMALL_BENCH, str(small_run.path)]
    text = output("own_training_loop.py", arguments, tmp_path, monkeypatch, capsys)
    assert float(re.search(r"([\d.]+)% over the air", text)[1]) > 88


def test_a_run_is_repeated_from_its_record_alone(small_run, tmp_path):
    again = hil.run(small_run.path, out=tmp_path, report=False)
    assert again["accuracy"] == small_run["accuracy"]
    assert again["twin"]["nmse_db"] == small_run["twin"]["nmse_db"]
