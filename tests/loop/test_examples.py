"""The examples run as printed, here on the small bench."""

import re
import runpy
from pathlib import Path

from tests.small import SMALL_BENCH, SMALL_EXPERIMENT

EXAMPLES = Path(__file__).parents[2] / "examples"


def output(name, arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name, *arguments])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out


def test_ten_lines(tmp_path, monkeypatch, capsys):
    text = output("ten_lines.py", [SMALL_EXPERIMENT, SMALL_BENCH], tmp_path, monkeypatch, capsys)
    assert float(re.search(r"'over_the_air': ([\d.]+)", text)[1]) > 0.9
    assert "(16, 2, 2, 2)" in text


def test_calibration_script(tmp_path, monkeypatch, capsys):
    text = output("calibration_script.py", [], tmp_path, monkeypatch, capsys)
    error_db, gain_db = map(float, re.findall(r"(-?[\d.]+) dB", text))
    assert error_db < -10
    assert gain_db > 5
