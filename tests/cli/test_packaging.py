"""The wheel holds everything that a run needs, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.small import SMALL_BENCH, SMALL_EXPERIMENT

ROOT = Path(__file__).parents[2]
PACKAGES = ("hil", "calibration", "sim_backends", "drivers")


def test_a_built_wheel_runs_an_experiment(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", str(source)]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
        shipped = set(wheel.namelist())
    files = (path for package in PACKAGES for path in (source / package).rglob("*"))
    assert {path.relative_to(source).as_posix() for path in files if path.is_file()} <= shipped

    program = "import hil.cli, sys; print(hil.__file__, file=sys.stderr); hil.cli.main()"
    arguments = ["run", SMALL_EXPERIMENT, "--bench", SMALL_BENCH, "--set", "experiment.controls=[]"]
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments, "--json"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        check=True,
        capture_output=True,
        text=True,
    )
    assert str(site) in done.stderr
    assert json.loads(done.stdout)["accuracy"]["over_the_air"] > 0.9
