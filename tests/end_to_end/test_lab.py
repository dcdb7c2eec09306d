"""An OpenSourceRIS and a Pluto, emulated in another process, through the command line."""

import json
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import iio
import pytest
from typer.testing import CliRunner

from hil.cli import app

ROOT = Path(__file__).parents[2]
LAB = ROOT / "examples" / "lab" / "bench.toml"
# Fewer probes and a linear twin, which leaves the cells' coupling as weight error.
QUICK = ["--set=calibration.probes=640", "--set=calibration.model=affine"]
# A background job inherits an ignored SIGINT.
INTERRUPTIBLE = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
    "from hil.cli import main; main()"
)


def metahil(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    return result.exit_code, json.loads(result.stdout), result.stderr


def transmitter(tables):
    """The gain in dB and whether the oscillator is off, as libiio reads them."""
    context = iio.Context(tables["radios"]["sdr"]["uri"])
    chip = context.find_device("ad9361-phy")
    gain = chip.find_channel("voltage0", True).attrs["hardwaregain"].value
    off = chip.find_channel("altvoltage1", True).attrs["powerdown"].value
    return float(gain.split()[0]), off == "1"


def test_from_the_doctor_to_a_first_result(emulate, tmp_path):
    bench, tables = emulate(LAB)
    status, diagnosis, errors = metahil("doctor", bench)
    assert (status, diagnosis["ok"]) == (0, True), errors
    assert transmitter(tables) == (-89.75, True)
    status, run, errors = metahil(
        "run", "ota-linear", "--bench", bench, *QUICK, "--out", tmp_path / "run"
    )
    assert status == 0, errors
    assert errors.index("Estimated bench time") < errors.index("Sounding")
    assert run["test_samples"] == 450
    assert run["accuracy"]["digital"] > 0.955
    assert run["accuracy"]["over_the_air"] > run["accuracy"]["digital"] - 0.02
    assert run["provenance"]["kind"] == "simulated bench (emulated instruments)"
    assert "adding the products" in run["operations"]["in_software"]
    assert transmitter(tables) == (-89.75, True)


def test_a_board_that_acknowledges_and_does_not_switch(emulate, tmp_path):
    bench, tables = emulate(LAB, "emulation.ris.stuck=true")
    run = ["run", "ota-linear", "--bench", bench, "--out", tmp_path / "run"]
    for command in (["doctor", bench], run):
        status, data, errors = metahil(*command)
        assert status == 1
        assert "acknowledges each pattern, but the response stays the same" in errors
        assert "accuracy" not in data
        assert transmitter(tables) == (-89.75, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_leaves_the_radio_silent(emulate, tmp_path, number):
    bench, tables = emulate(LAB)
    command = [sys.executable, "-c", INTERRUPTIBLE, "run", "ota-linear", "--bench", bench]
    with subprocess.Popen([*command, "--out", tmp_path / "run"], stderr=subprocess.PIPE) as run:
        try:
            assert any(b"Sounding" in line for line in run.stderr)
            while transmitter(tables) != (-10, False):
                assert run.poll() is None
        finally:
            run.send_signal(number)
        run.communicate()
    assert run.returncode == 128 + number
    assert transmitter(tables) == (-89.75, True)


def test_the_page_prints_the_tested_file():
    page = (ROOT / "docs" / "first-result.md").read_text("utf-8")
    (printed,) = re.findall("```toml\n(.*?)```", page, re.DOTALL)
    assert tomllib.loads(printed) == tomllib.loads(LAB.read_text("utf-8"))
