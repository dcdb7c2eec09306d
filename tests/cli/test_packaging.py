"""Each kind of install holds all that a run needs, and claims one import name."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.small import SMALL_BENCH, SMALL_EXPERIMENT

ROOT = Path(__file__).parents[2]
FOLDERS = ("hil", "calibration", "sim_backends", "drivers")
SCRIPT = """
import sys
import calibration, drivers.mine
import hil, hil.cli

assert (calibration.OWNER, drivers.mine.OWNER) == ("the lab", "the lab")
assert hil.calibration.Measurements and hil.Bench("sim-ris").layout
print(hil.__file__, hil.drivers.__file__, file=sys.stderr)
hil.cli.main()
"""


@pytest.fixture
def source(tmp_path):
    """A checkout of the working tree, as a git repository."""
    for name in FOLDERS:
        unwanted = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=unwanted)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    git = ["git", "-C", tmp_path / "source", "-c", "user.name=test", "-c", "user.email="]
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return tmp_path / "source"


def lab_script(tmp_path, site, *arguments):
    """Run in a folder that has a `calibration.py` and a `drivers/` of its own."""
    (tmp_path / "lab" / "drivers").mkdir(parents=True)
    for name in ("calibration.py", "drivers/__init__.py", "drivers/mine.py"):
        (tmp_path / "lab" / name).write_text("OWNER = 'the lab'")
    (tmp_path / "lab" / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(site)}
    command = [sys.executable, "script.py", *arguments, "--json"]
    done = subprocess.run(command, cwd=tmp_path / "lab", env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout), done.stderr.decode()


def test_a_wheel_runs_an_experiment(source, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", str(source)]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = (path for name in FOLDERS for path in (source / name).rglob("*") if path.is_file())
    names = (path.relative_to(source).as_posix() for path in files)
    assert shipped == {f"hil/{name.removeprefix('hil/')}" for name in names}

    arguments = ["run", SMALL_EXPERIMENT, "--bench", SMALL_BENCH, "--set", "experiment.controls=[]"]
    result, printed = lab_script(tmp_path, site, *arguments)
    assert printed.count(str(site)) == 2
    assert result["accuracy"]["over_the_air"] > 0.9


def test_an_install_from_a_git_url_works(source, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    target = ["--no-index", "--target", tmp_path / "site", f"git+{source.as_uri()}"]
    subprocess.run([*pip, *target], check=True, capture_output=True)
    result, printed = lab_script(tmp_path, tmp_path / "site", "doctor", "sim-ris")
    assert printed.count(str(tmp_path / "site")) == 2
    assert result["ok"]


def test_the_editable_install_that_runs_these_tests_works(tmp_path):
    result, printed = lab_script(tmp_path, "", "doctor", "sim-ris")
    assert str(ROOT / "drivers") in printed
    assert result["ok"]
