"""A lab's morning, as it types it: real drivers against emulated instruments, a process a command.

METAHIL_FULL_SCAN=1 scans 31 beams at 61 angles, which takes a minute or more.
"""

import json
import os
import re
import socket
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat

import hil
from hil.calibration.formats import read_measurements
from hil.emulate import Emulation
from tests.daily.rig import answer
from tests.simulation.rig import OFF

FULL = bool(os.environ.get("METAHIL_FULL_SCAN"))
BEAMS, ANGLES = (
    (np.arange(-45, 46, 3), np.arange(-60, 61, 2)) if FULL else ([-30, 18], range(-42, 43, 3))
)
STEP_DEG = int(ANGLES[1] - ANGLES[0])
README = Path(__file__).parents[2] / "README.md"
PYTHON = [sys.executable, "-X", "importtime", "-m", "hil"]


def process(*arguments):
    """The JSON of a command in a process of its own, which must not load torch."""
    done = subprocess.run([*PYTHON, *map(str, arguments), "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "numpy" in loaded
    assert "torch" not in loaded
    if arguments[0] in ("set", "measure"):
        assert not loaded & {"matplotlib", "pandas", "sklearn"}
    return json.loads(done.stdout)


@pytest.fixture
def served():
    """The file of a bench with a board, a generator, an analyzer and a turntable, in free space."""
    changes = [f"--set=simulation.room.{key}={value}" for key, value in OFF["room"].items()]
    command = [sys.executable, "-m", "hil", "emulate", "sim-meter", "--out", "lab", "--json"]
    with subprocess.Popen([*command, *changes], stdout=subprocess.PIPE) as emulators:
        try:
            path = Path(json.loads(emulators.stdout.readline())["bench"])
            changed = {"meters.receiver.sweep_s": 0.001, "positioners.turntable.settle_s": 0}
            yield path, [f"--set={key}={value}" for key, value in changed.items()]
        finally:
            emulators.terminate()


def generator_is_on(tables):
    _, host, port, _ = tables["sources"]["generator"]["resource"].split("::")
    assert host == "127.0.0.1"
    with socket.create_connection((host, int(port)), timeout=30) as line:
        line.sendall(b"OUTP?\n")
        return {b"0": False, b"1": True}[line.recv(16).strip()]


def test_a_lab_steers_scans_focuses_and_exports(served):
    lab, quick = served
    tables = tomllib.loads(lab.read_text(encoding="utf-8"))
    kinds = ("surfaces", "sources", "meters", "positioners")
    drivers = [table["driver"] for kind in kinds for table in tables[kind].values()]
    assert drivers == ["opensourceris", "generator", "spectrum", "turntable"]
    assert answer("doctor", lab, *quick)["ok"]

    answer("set", lab, "--steer", "-30")
    away_dbm = answer("measure", lab)["power_db"]
    assert process("set", lab, "--steer", "0")["notes"] == []
    ahead = process("measure", lab)
    assert (ahead["unit"], generator_is_on(tables)) == ("dBm", False)
    assert ahead["power_db"] > away_dbm + 10

    process("codebook", lab, "--azimuth", ",".join(map(str, BEAMS)), "--out", "beams.csv")
    move = f"turntable={ANGLES[0]}:{ANGLES[-1]}:{STEP_DEG}"
    scan = ["scan", lab, "--codebook", "beams.csv", "--move", move, "--out", "scan", *quick]
    readings, journal = len(BEAMS) * len(ANGLES), Path("scan/measurements.journal")
    with subprocess.Popen([sys.executable, "-m", "hil", *scan]) as killed:
        while killed.poll() is None and not (
            journal.exists() and len(journal.read_bytes().partition(b"\n")[2]) > 100 * readings
        ):
            time.sleep(0.005)
        killed.kill()
    kept = read_measurements("scan")
    assert 0 < len(kept) < readings
    assert process("runs", "scan")["runs"][0]["status"] == "killed"
    result = process(*scan, "--resume")
    taken = read_measurements("scan")
    assert (taken.response[: len(kept)] == kept.response).all()
    assert taken.at["azimuth_deg"].tolist() == np.repeat(ANGLES, len(BEAMS)).tolist()
    peaks_deg = [beam["position"]["turntable"] for beam in result["beams"]]
    assert peaks_deg == pytest.approx(list(BEAMS), abs=STEP_DEG)
    assert not generator_is_on(tables)
    Path("scan/report.html").unlink()
    answer("report", "scan")
    assert "Beam against angle" in Path("scan/report.html").read_text(encoding="utf-8")

    # The receiver now stands at the last angle, far from the beam that the scan left.
    before_dbm = answer("measure", lab)["power_db"]
    focused = process("focus", lab, "--readings", 1000 if FULL else 100, "--out", "focus", *quick)
    assert answer("measure", lab)["power_db"] == pytest.approx(focused["power_db"], abs=0.7)
    assert focused["power_db"] > before_dbm
    assert not generator_is_on(tables)

    answer("export", "scan", "--out", "scan.mat")
    assert loadmat("scan.mat")["power_dbm"].size == readings


@pytest.mark.usefixtures("no_reports")
def test_the_readme_leads_to_a_focused_beam():
    written = re.search(r"```toml\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)[1]
    Path("lab.toml").write_text(written, encoding="utf-8")
    answer("init", "one-board")
    assert hil.Bench("one-board.toml").resolved() == hil.Bench("lab.toml").resolved()
    with Emulation("lab.toml", {"meters.receiver.sweep_s": 0.001}) as emulation:
        lab = emulation.write("emulated.toml")
        assert answer("doctor", lab)["ok"]
        focused = answer("focus", lab, "--readings", 120)
        assert focused["gain_db"] > 6
        assert answer("measure", lab)["power_db"] == pytest.approx(focused["power_db"], abs=0.7)


def test_the_presets_optional_tables_are_valid():
    text = hil.config.presets("bench")["one-board"].read_text(encoding="utf-8")
    optional = text[text.index("# Without this table") :]
    whole = text.replace(optional, re.sub(r"(?m)^# (?=\[|\w+ = )", "", optional))
    Path("whole.toml").write_text(whole, encoding="utf-8")
    bench = hil.Bench("whole.toml")
    assert (list(bench.positioners), bench.source.spec.power_dbm) == (["turntable"], -10)
    assert bench.layout.antennas.tx_m
