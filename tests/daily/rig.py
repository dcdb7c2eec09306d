"""Small simulated benches in free space, and the command line."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hil import InputError
from hil.cli import app
from hil.config import Document
from tests.simulation.rig import CLEAN

CARRIER_HZ = 5.5e9
FREE_SPACE = CLEAN | {"simulation.meter": {"noise_db": 0, "floor_dbm": -200}}
TILT = {"positioners.tilt": {"driver": "sim", "moves": "receiver", "axis": "elevation_deg"}}
RADIO = {"sources": {}, "meters": {}, "radios.sdr": {"driver": "sim"}}
_TABLES = {
    "bench": {"frequency_hz": CARRIER_HZ},
    "antennas": {"tx_m": [[0.5, -0.2, -0.1]], "rx_m": [[5.0, 0.0, 0.0]]},
    "surfaces": {"ris": {"driver": "sim", "rows": 8, "cols": 8, "bits": 2}},
    "sources": {"tone": {"driver": "sim"}},
    "meters": {"ear": {"driver": "sim"}},
    "positioners": {"arm": {"driver": "sim", "moves": "receiver", "min_deg": -90, "max_deg": 90}},
}


def lab(changes=None):
    return Document(_TABLES, "lab", Path()).changed(FREE_SPACE).changed(changes)


def world(bench):
    return next(iter(bench.surfaces.values())).world


def metahil(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def answer(*arguments):
    """The JSON of a command that must succeed."""
    result = metahil(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refused(message):
    return pytest.raises(InputError, match=message)
