"""A run's record builds the same bench and experiment again, and by itself loads no code."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import hil
from hil import config
from hil.common.stored import to_json
from hil.drivers import registry
from hil.emulate import Emulation
from hil.loop import commands
from hil.loop.experiment import Experiment
from hil.loop.repeating import recorded
from tests.conformance.test_drivers import CASES
from tests.stored.test_version_1 import BENCH, STORED

NODE = {"driver": "remote", "address": "127.0.0.1:1"}
BOARD = {"rows": 2, "cols": 2, "bits": 1}
VISA = "TCPIP::127.0.0.1::1::SOCKET"
EMULATED = {
    case: (preset, changes | {f"emulation.{name}": options})
    for case, (preset, changes, name, options) in CASES.items()
} | {
    "meter.spectrum": ("sim-meter", {}),
    "meter.query": ("sim-meter", {"emulation.receiver.driver": "query"}),
    "surface.remote": ("sim-ris", {"emulation.ris.driver": "remote"}),
}
# These need more than a socket to be emulated. Nothing here opens them.
WRITTEN = [
    {"radios": {"a": {"driver": "usrp", "args": "addr=127.0.0.1", "tx_gain_db": -20}}},
    {"radios": {"a": {"driver": "usrp", "args": "addr=127.0.0.1", "tx": 0}, "b": NODE | {"rx": 0}}},
    {
        "radios": {
            "a": {
                "driver": "gnuradio",
                "tx_address": "127.0.0.1:1",
                "rx_address": "127.0.0.1:2",
                "sample_rate_hz": 1e6,
                "simulated": True,
            }
        }
    },
    {"analyzers": {"a": NODE}, "switches": {"b": NODE | {"side": "rx", "ports": 2}}},
    {
        "meters": {"a": NODE},
        "sources": {"b": NODE | {"power_dbm": -20}},
        "positioners": {"c": NODE | {"min_deg": 0, "max_deg": 9}},
    },
    {
        "meters": {"a": {"driver": "function", "function": "time:time"}},
        "positioners": {"b": {"driver": "person"}},
    },
]


def require_rebuilt(document):
    bench = hil.Bench(document)
    tables = json.loads(to_json(bench.resolved()))
    again = hil.Bench(replace(document, tables=tables))
    assert json.loads(to_json(again.resolved())) == tables
    assert (again.layout.model_dump(), again.link) == (bench.layout.model_dump(), bench.link)
    for (kind, name, then), (*_, now) in zip(
        bench.file.devices(), again.file.devices(), strict=True
    ):
        assert registry.resolve(kind, now, "", name) == registry.resolve(kind, then, "", name)
        assert again.devices[name].spec == bench.devices[name].spec
    return again


@pytest.mark.parametrize("preset", config.presets("bench"))
def test_a_preset_is_rebuilt(preset):
    require_rebuilt(config.read(preset, "bench"))


@pytest.mark.parametrize("case", EMULATED)
def test_an_emulated_driver_is_rebuilt(case):
    with Emulation(*EMULATED[case]) as emulation:
        require_rebuilt(emulation.document)


@pytest.mark.parametrize("devices", WRITTEN)
def test_the_other_drivers_are_rebuilt_with_a_remote_surface_in_its_place(devices, monkeypatch):
    monkeypatch.setenv("METAHIL_ALLOW", "time:time")
    surface = NODE | BOARD | {"position_m": [0, 1, 0], "azimuth_deg": 30, "tied": "rows"}
    tables = {"bench": {"frequency_hz": 5e9}, "surfaces": {"ris": surface}, **devices}
    spec = require_rebuilt(config.Document(tables, "lab", Path())).surfaces["ris"].spec
    assert (spec.position_m, spec.azimuth_deg, spec.tied) == ((0, 1, 0), 30, "rows")


@pytest.mark.parametrize("preset", config.presets("experiment"))
def test_an_experiment_is_rebuilt(preset):
    then = Experiment.load(preset)
    now = Experiment.load(replace(then.document, tables=json.loads(to_json(then.resolved()))))
    assert (now.resolved(), now.model) == (then.resolved(), then.model)


@pytest.fixture
def theirs(tmp_path):
    """A run of format version 1."""
    shutil.copytree(STORED / "run", tmp_path / "theirs")
    return hil.Run.open(tmp_path / "theirs")


def test_a_record_of_version_1_gives_its_bench_and_experiment(theirs):
    then = recorded(theirs.path, None, resuming=False)
    assert hil.Bench(then.bench).resolved() == hil.Bench(BENCH).resolved()
    assert Experiment.load(then.experiment).seed == theirs.record["seed"]


@pytest.mark.parametrize(
    "devices",
    [
        {"surfaces": {"ris": {"driver": "planted:Code"}}},
        {"meters": {"m": {"driver": "function", "function": "planted:Code"}}},
        {
            "surfaces": {
                "ris": {"driver": "stack", "gap_m": 1, "boards": [{"driver": "planted:Code"}]}
            }
        },
        {"meters": {"m": {"driver": "query", "resource": VISA, "visa_library": "planted.so"}}},
        {"surfaces": {"ris": {"driver": "stack", "boards": [{"VISA_library": "@planted"}]}}},
    ],
)
def test_a_recorded_bench_loads_no_code(theirs, devices, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Code: ...")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    tables = {"bench": {"frequency_hz": 5e9}, "surfaces": {"ris": NODE | BOARD}}
    theirs.record["bench"]["settings"] = tables | devices
    theirs.record["status"] = "running"
    theirs.save()
    for options in ({}, {"out": theirs.path, "resume": True}):
        with pytest.raises(hil.InputError, match=r"planted.*If you trust it"):
            hil.run(theirs.path, **options)
    assert hil.list_runs(theirs.path)["runs"][0]["status"] == "killed"
    assert hil.set_pattern(BENCH, theirs.path)["pattern"]
    assert len(hil.calibration.formats.read_measurements(theirs.path)) >= 200
    assert "planted" not in sys.modules


def test_a_run_on_a_stored_twin_resumes_from_its_own_record(theirs, tmp_path, mocker):
    mocker.patch.object(commands, "train_into", side_effect=KeyboardInterrupt)
    out = tmp_path / "night"
    with pytest.raises(KeyboardInterrupt):
        hil.run(theirs.path, twin=theirs.path, out=out)
    with pytest.raises(KeyboardInterrupt):
        hil.run(out, out=out, resume=True)
    assert len(hil.Run.open(out).record["resumed"]) == 1
