"""A fitted twin as the room of a simulated bench."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from hil.bench import Bench
from hil.bench.rehearsal import TwinRoom
from hil.calibration import load_twin
from hil.calibration.anchor import find_anchor
from hil.common.errors import InputError
from hil.emulate import Emulation
from hil.node import Node
from hil.sounding.campaign import CalibrationSettings, calibrate_bench
from hil.sounding.probes import sound
from tests.remote.rig import FREE, client
from tests.simulation import rig

FILE = """
[bench]
frequency_hz = 5.8e9
[surfaces.ris]
driver = "sim"
rows = 4
cols = 4
bits = 1
[radios.sdr]
driver = "sim"
[simulation]
twin = "run"
"""
SETTINGS = CalibrationSettings(probes=70, model="affine")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lent")
    changes = {"surfaces.ris.bits": 1, "simulation.room.ricean_k_db": -6}
    with rig.bench(changes) as bench:
        twin, _ = calibrate_bench(bench, SETTINGS)
    for name, phase in (("run", "known"), ("blind", "power")):
        (folder / name).mkdir()
        replace(twin, references=replace(twin.references, phase=phase)).save(folder / name)
    (folder / "bench.toml").write_text(FILE)
    return folder / "bench.toml"


def patterns(count):
    return np.random.default_rng(5).integers(2, size=(count, 1, 4, 4))


def test_calibrating_it_recovers_the_twin(file):
    with Bench(file, opening="test") as bench:
        found, _ = calibrate_bench(bench, SETTINGS, seed=1)
        assert bench.provenance["kind"] == "simulated bench"
    lent, found = (twin.predict(patterns(50)) for twin in (load_twin(file.parent / "run"), found))
    gains = find_anchor(lent, found).gains
    assert rig.error_db(found - found.mean(0), gains * (lent - lent.mean(0))) < -35
    assert np.ptp(20 * np.log10(np.abs(gains))) < 0.3


@pytest.mark.parametrize("loss_db", [45, 60])
def test_it_has_the_stated_loss(file, loss_db):
    with Bench(file, rig.CLEAN | {"simulation.twin_loss_db": loss_db}) as bench:
        level = np.sqrt(sound(bench, patterns(100)).response.var(axis=0).mean())
    assert 20 * np.log10(level) - 27 == pytest.approx(-loss_db, abs=2)


def test_between_its_tones_it_follows_the_room(file, monkeypatch):
    def echoes(offsets_hz):
        return np.exp(-2j * np.pi * np.outer(offsets_hz, [-20e-9, 60e-9])) @ [1, 0.5j]

    room = TwinRoom(file.parent / "run", 0)
    tones_hz = np.array(room._twin.layout.tones_hz)
    at_tones = echoes(tones_hz)[:, None, None] / room._gains[:, None, None]
    monkeypatch.setattr(type(room._twin), "predict", lambda self, codes: at_tones[None])
    between_hz = np.linspace(tones_hz[0], tones_hz[-1], 31)
    assert rig.error_db(room({"ris": patterns(1)[0]}, between_hz).ravel(), echoes(between_hz)) < -35
    assert Bench(file, {"link.tones": 2}).layout.tones == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"simulation.twin": "blind"}, "without phase"),
        ({"simulation.twin": "absent"}, "absent: no twin here"),
        ({"surfaces.ris.rows": 5}, "has surfaces"),
        ({"radios.sdr.rx": 2}, "has rx 1, but the bench has 2"),
        ({"bench.frequency_hz": 5e9}, "has frequency_hz"),
        ({"radios.sdr.sample_rate_hz": 2e7}, "has tones"),
    ],
)
def test_a_twin_that_does_not_fit_is_refused(file, changes, message):
    with pytest.raises(InputError, match=rf"bench.toml: simulation.twin.*{message}"):
        Bench(file, changes)


def assert_measures_the_twin(file, bench):
    with bench:
        measured = sound(bench, patterns(24)).response
    lent = load_twin(file.parent / "run").predict(patterns(24))
    lent, measured = lent - lent.mean(0), measured - measured.mean(0)
    gains = (lent.conj() * measured).sum(0) / (abs(lent) ** 2).sum(0)
    assert rig.error_db(measured, gains * lent) < -20


@pytest.mark.parametrize("real", [False, True])
def test_an_emulation_serves_it(file, real):
    changes = {"simulation.radio.carrier_offset_hz": 0}
    if real:
        board = {"driver": "template", "port": "COM3", "encoding": "hex", "reply": "OK\n"}
        changes |= {f"surfaces.ris.{key}": value for key, value in board.items()}
        changes["radios.sdr"] = {"driver": "pluto", "uri": "ip:127.0.0.1:1", "tx_gain_db": -10}
    with Emulation(file, changes) as emulation:
        assert_measures_the_twin(file, Bench(emulation.document))
    with pytest.raises(InputError, match=r"simulation\.twin.*has surfaces"):
        Emulation(file, changes | {"surfaces.ris.rows": 5})


def test_a_node_serves_it(file):
    with Node(file, {"simulation.radio.carrier_offset_hz": 0}, listen=FREE) as node:
        assert_measures_the_twin(file, client(node))


def test_other_benches_load_no_torch():
    code = (
        "import sys, hil, hil.link.session; hil.Bench('sim-ris'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
