"""A driver and its emulator in a lab's own file."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import hil
from hil import config
from hil.common.errors import InputError
from hil.doctor import diagnose
from hil.emulate import Emulation
from hil.node import Node
from tests.remote.rig import FREE

DRIVER = "lab_board:CrcBoard"
BOARD = {"driver": DRIVER, "host": "127.0.0.1", "port": 1, "rows": 4, "cols": 4, "bits": 2}
TABLES = {"bench": {"frequency_hz": 5.8e9}, "surfaces": {"ris": BOARD}}
LAB = config.Document(TABLES, "lab", Path())


@pytest.fixture(autouse=True)
def lab_file(tmp_path, monkeypatch):
    example = Path(__file__).parents[2] / "examples" / "plugin" / "crc_board.py"
    shutil.copy(example, tmp_path / "lab_board.py")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("METAHIL_ALLOW", DRIVER)
    yield
    sys.modules.pop("lab_board", None)


def test_nothing_is_imported_until_it_is_allowed(monkeypatch):
    monkeypatch.delenv("METAHIL_ALLOW")
    for opening in (hil.Bench, Emulation, Node):
        with pytest.raises(InputError, match=f"METAHIL_ALLOW=.*{DRIVER}"):
            opening(LAB)
    with pytest.raises(InputError, match=r"METAHIL_ALLOW=.*lab_board:Firmware"):
        Emulation("sim-ris", {"emulation.ris.emulator": "lab_board:Firmware"})
    assert "lab_board" not in sys.modules


def test_a_driver_of_another_kind_is_refused():
    with pytest.raises(InputError, match="CrcBoard is no meter: it lacks read"):
        hil.Bench(LAB, {"meters.level": BOARD})


def test_it_is_emulated_and_served():
    with Emulation(LAB) as emulation, Node(emulation.document, listen=FREE) as node:
        with hil.Bench(config.Document(node.tables(), "client", Path())) as bench:
            bench.write([[3] * 4] * 4)
        assert (emulation.world.codes["ris"] == 3).all()


def test_it_is_examined_and_sounded():
    changes = {
        "surfaces.ris": {"driver": "sim", "rows": 4, "cols": 4, "bits": 1},
        "radios": {},
        "analyzers.vna": {"driver": "sim", "tx": 1, "rx": 1},
        "simulation.analyzer.noise_db": -130,
        "emulation.ris.driver": DRIVER,
    }
    with Emulation("sim-ris", changes) as emulation:
        findings = diagnose(emulation.document).findings
        assert [one.status for one in findings if one.check == "answers"] == ["ok", "ok"]
        with hil.Bench(emulation.document) as bench:
            measured = hil.sound(bench, bench.layout.random_codes(4, np.random.default_rng(0)))
    assert np.isfinite(measured.response).all()
    assert bench.identities["ris"]["model"] == "CrcBoard"
