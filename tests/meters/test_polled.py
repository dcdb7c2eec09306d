"""The `query` and `function` meters."""

import pytest

from hil.bench import Bench
from hil.common.errors import DeviceError, InputError
from hil.config import Document
from hil.drivers.conformance import Subject, verify
from hil.emulate import Emulation
from hil.sim_backends.emulators.base import TcpServer
from hil.sounding.levels import Levels
from tests.meters.rig import CARRIER_HZ, FOREIGN, SMALL, patterns, served

EAR = "meters.ear"
LAB = """
[bench]
frequency_hz = 5.53e9

[surfaces.ris]
driver = "opensourceris"
port = "/dev/ttyUSB0"

[meters.receiver]
driver = "query"
resource = "TCPIP::127.0.0.1::5025::SOCKET"
query = "READ?"
"""


def lab(**meter):
    """A bench of real devices that is built, and whose board is never opened."""
    tables = {
        "bench": {"frequency_hz": CARRIER_HZ},
        "surfaces": {"ris": {"driver": "opensourceris", "port": "loop://"}},
    }
    return Document(tables, "lab", SMALL.folder).changed({EAR: meter})


@pytest.fixture
def answering():
    """Read a level from an instrument that knows `READ?` alone, and gives `replies` in turn."""

    def read(*replies, **keys):
        pending, heard = list(replies), []

        def serve(connection):
            for line in connection.makefile("rb"):
                heard.append(line)
                if line == b"READ?\n":
                    connection.sendall(pending.pop(0).encode() + b"\r\n")

        server = TcpServer(serve)
        resource = f"TCPIP::127.0.0.1::{server.port}::SOCKET"
        meter = Bench(lab(driver="query", resource=resource, query="READ?", **keys)).meter
        try:
            meter.open()
            return meter.read(), meter.spec.unit
        finally:
            meter.close()
            server.stop()
            assert set(heard) == {b"READ?\n"}

    return read


@pytest.mark.parametrize(
    ("replies", "keys", "level", "unit"),
    [
        (["-6.12000E+01"], {}, -61.2, "dBm"),
        (["RSSI: -61 dBm"], {}, -61, "dBm"),
        (["1.0 uW"], {}, -30, "dBm"),
        (["1E-9"], {"unit": "W"}, -60, "dBm"),
        (["-1E-12", "3E-12"], {"unit": "W", "averages": 2}, -90, "dBm"),
        (["0.1"], {"unit": "V"}, -20, "dBV"),
        (["5.5E9,-48.5"], {"field": 2}, -48.5, "dBm"),
        (["+9.91E37", "-40"], {}, -40, "dBm"),
        (["-10", "-40"], {"discard": 1}, -40, "dBm"),
        (["0", "-100"], {"averages": 2}, -3.0103, "dBm"),
    ],
)
def test_replies(answering, replies, keys, level, unit):
    assert answering(*replies, **keys) == (pytest.approx(level, abs=1e-4), unit)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("9.91E37", "no value"),
        ("-9.9E37", "no value"),
        ("ERROR: -113", "no level"),
        ("-61,2", "set field"),
        ("1.2E-09", "looks like watts"),
        ("40 dBuV", "answers in 'dBuV'"),
    ],
)
def test_what_is_no_level_is_never_taken_for_one(answering, reply, cause):
    with pytest.raises(DeviceError, match=f"ear: .*{cause}"):
        answering(reply, retries=0)


@pytest.mark.parametrize("query", ["FETC?", ":calc:mark1:y?"])
def test_a_query_for_the_last_measurement_needs_a_wait(query):
    keys = {"driver": "query", "resource": "TCPIP::127.0.0.1::1::SOCKET", "query": query}
    with pytest.raises(InputError, match="wait_s"):
        Bench(lab(**keys))
    assert Bench(lab(**keys, wait_s=0.2)).meter.reading_s > 0.2


@pytest.mark.parametrize("driver", ["query", "function"])
def test_conformance(driver):
    with served(FOREIGN, ear={"driver": driver}) as rig:
        assert "reads_levels" in verify(Subject(rig.driver(EAR), CARRIER_HZ, feed=rig.feed))


def test_an_emulator_that_measures_on_its_own_answers_with_an_old_level():
    with served(FOREIGN, ear={"driver": "query", "update_s": 60}) as rig, rig.opened(EAR) as meter:
        before_dbm = meter.read()
        rig.feed(-20)
        assert meter.read() == before_dbm


def test_the_shortest_bench_file_measures_and_is_known_to_be_emulated(tmp_path):
    (path := tmp_path / "lab.toml").write_text(LAB)
    with (
        Emulation(path, {"emulation.ris.boot_s": 0}) as emulation,
        Bench(emulation.document) as bench,
        Levels(bench) as levels,
    ):
        level_dbm = levels.power_db(levels.read(patterns(16).reshape(1, 16, 16)))
        assert level_dbm == pytest.approx(emulation.devices["receiver"].read(), abs=1)
        assert "emulated" in bench.provenance["kind"]


def test_functions_that_are_passed_keep_their_own_state_and_need_no_allowing(monkeypatch):
    monkeypatch.setattr("hil.common.plugins._passed", {})
    rates = [iter([100.0, None, 10.0]), iter([1.0])]
    first, second = (
        Bench(lab(driver="function", function=rate.__next__, unit="Mbit/s")).meter for rate in rates
    )
    first.open()
    second.open()
    assert (first.read(), second.read(), first.read()) == (20, 0, 10)
    assert first.spec.unit == "dB(Mbit/s)"
    meter = Bench(lab(driver="function", function=lambda: 1 / 0, retries=0)).meter
    meter.open()
    with pytest.raises(DeviceError, match=r"ear: .*raised ZeroDivisionError"):
        meter.read()


def test_a_function_in_a_file_must_be_allowed(monkeypatch):
    document = lab(driver="function", function="random:random")
    with pytest.raises(InputError, match="METAHIL_ALLOW"):
        Bench(document)
    monkeypatch.setenv("METAHIL_ALLOW", "random:random")
    assert "reads_levels" in verify(Subject(Bench(document).meter, CARRIER_HZ))
