"""`metahil emulate` in a process of its own, as a user runs it."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest


@pytest.fixture
def emulate(tmp_path):
    """Serves a bench file, and gives the path and the tables of the one that reaches it."""

    def start(bench, *assignments):
        command = [sys.executable, "-m", "hil", "emulate", bench, "--json"]
        command += ["--out", tmp_path / "emulated", *(f"--set={text}" for text in assignments)]
        process = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        running.callback(process.terminate)
        served = json.loads(process.stdout.readline())
        return served["bench"], served["tables"]

    with ExitStack() as running:
        yield start
