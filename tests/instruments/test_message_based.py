"""Addresses on which a reply waits until it is read, through pyvisa-py's VXI-11 client."""

import numpy as np
import pytest
import pyvisa
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from hil.bench import Bench
from hil.common.errors import DeviceError, InputError
from hil.config import Document
from hil.drivers.visa import VisaConnection, VisaSettings
from hil.emulate import Emulation
from hil.sim_backends.emulators.dialogue import InstrumentSettings
from hil.sim_backends.emulators.scpi import ScpiServer
from tests.instruments.rig import TONES_HZ, build, refused_resource


@pytest.fixture
def instrument(cleanup):
    server = ScpiServer(InstrumentSettings(line="vxi11"))
    server.learn({"*OPC?": lambda: "1", "CELLs": lambda cells: "OK"})
    link = VisaConnection("meter", VisaSettings(resource=server.listen()))
    cleanup.callback(server.stop)
    link.open()
    cleanup.callback(link.close)
    return server, link


def test_the_emulator_keeps_the_rules_of_ieee_488_2(analyzer, client):
    vna = client(analyzer(line="vxi11"))
    assert len(vna.query_binary_values("FORM REAL,64;:SENS:X?", "d", is_big_endian=True)) == 201
    assert vna.query("SYST:ERR?") == '+0,"No error"'
    vna.write("*OPC?")
    assert vna.read_bytes(1) == b"1"
    assert vna.query("SYST:ERR?") == '-410,"Query INTERRUPTED"'
    vna.timeout = 20
    with pytest.raises(pyvisa.VisaIOError, match="TMO"):
        vna.read()
    vna.timeout = 5000
    assert [vna.query("SYST:ERR?"), vna.query("*ESR?")] == ['-420,"Query UNTERMINATED"', "4"]
    vna.write("*IDN?")
    vna.clear()
    assert vna.query("SYST:ERR?") == '+0,"No error"'


@pytest.mark.parametrize("dialect", ["pna", "znb", "zva", "cmt"])
@pytest.mark.parametrize("block_line_feed", [True, False])
def test_an_analyzer_sweeps_without_an_error(analyzer, dialect, block_line_feed):
    rig = analyzer(dialect, line="vxi11", block_line_feed=block_line_feed)
    vna = rig.connect(retries=0)
    for axis_hz in (TONES_HZ, np.linspace(5e9, 6e9, 1601)):
        np.testing.assert_allclose(vna.sweep(axis_hz), rig.room.at(axis_hz), rtol=1e-7)
    vna.close()
    assert (rig.emulator.errors, rig.device.radiating) == ([], False)


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.binary(min_size=1, max_size=99), st.sampled_from([b"", b"\n", b"\r\n"]))
@example(b"\n" * 4096, b"")
@example(b"\n" * 4095, b"\n")
@example(b"\n" * 70_000, b"\n")
def test_a_block_is_read_to_the_end_of_its_message(instrument, data, end):
    server, link = instrument
    server.inject(b"#6%06d" % len(data) + data + end, "block")
    assert link.query_block("block") == data
    assert (link.query("*OPC?"), server.errors) == ("1", [])


@pytest.mark.parametrize("reply", [b"#15abc\n", b"#13abcdef\n"])
def test_a_block_that_belies_its_length_is_refused(instrument, reply):
    server, link = instrument
    server.inject(reply, "block")
    with pytest.raises(DeviceError, match="length that it states"):
        link.query_block("block")


def test_a_reply_may_end_without_a_line_feed(instrument):
    server, link = instrument
    server.inject(b"-41.5", "READ?")
    assert (link.query("READ?", 1.0), server.errors) == ("-41.5", [])


def test_a_short_wait_for_a_reply_does_not_shorten_the_next_write(instrument):
    _, link = instrument
    link.query("*OPC?", 1.0)
    link.write("*CLS")
    assert link._resource.timeout == 5000


@pytest.mark.parametrize("fault", ["late", "drop", "garble", "unplug"])
def test_one_lost_reply_costs_only_a_new_sweep(analyzer, fault):
    rig = analyzer(line="vxi11")
    vna = rig.connect(timeout_s=0.4)
    rig.emulator.inject(fault, "SDATA")
    for rig.room.gain in (1.0, 2.0):
        np.testing.assert_allclose(vna.sweep(TONES_HZ), rig.room.at(TONES_HZ))


def test_a_reply_abandoned_by_ctrl_c_does_not_fail_the_next_sweep(analyzer, mocker):
    rig = analyzer(line="vxi11")
    vna = rig.connect(retries=0)

    def interrupt(_):
        vna._link.write("*IDN?")
        raise KeyboardInterrupt

    patch = mocker.patch.object(vna, "_trace", side_effect=interrupt)
    with pytest.raises(KeyboardInterrupt):
        vna.sweep(TONES_HZ)
    assert not rig.device.radiating
    mocker.stop(patch)
    np.testing.assert_allclose(vna.sweep(TONES_HZ), rig.room.at(TONES_HZ))


def test_a_switch(switch):
    rig = switch(line="vxi11")
    driver = rig.connect(retries=0)
    driver.select(2)
    assert driver.check()
    assert (rig.world.switches[rig.device.spec], rig.emulator.server.errors) == (2, [])


@pytest.mark.parametrize("keys", [{"reply": "OK"}, {"reply": "OK\n"}])
def test_a_board_leaves_nothing_unread_and_never_reads_unprompted(instrument, keys):
    server, link = instrument
    table = {"driver": "template", "resource": link.settings.resource, "prefix": "CELL "}
    board = build("surface", table | {"rows": 1, "cols": 4, "bits": 1, "encoding": "bit"} | keys)
    board.open()
    try:
        server.inject("garble", "CELL")
        for codes in ([[0, 1, 1, 0]], [[1, 1, 1, 0]]):
            board.write(codes)
        assert [board.check(), board.check()] == [False, True]
    finally:
        board.close()
    assert (server.received[-1], server.errors) == ("CELL 1110", [])


def test_a_greeting_that_could_never_show_a_reset_is_refused(instrument):
    table = {"driver": "template", "resource": instrument[1].settings.resource, "reply": "OK"}
    table |= {"rows": 1, "cols": 4, "bits": 1, "encoding": "bit", "greeting": "up\n"}
    with pytest.raises(InputError, match="remove greeting"):
        build("surface", table)


def test_a_bench_with_an_instr_address_is_emulated_over_vxi11(tmp_path):
    with refused_resource() as resource:
        address = f"TCPIP::127.0.0.1,{resource.split('::')[2]}::inst0::INSTR"
        tables = {
            "bench": {"frequency_hz": 5.53e9},
            "surfaces": {"ris": {"driver": "opensourceris", "port": str(tmp_path / "tty")}},
            "analyzers": {"vna": {"driver": "vna", "resource": address, "power_dbm": -10}},
        }
        with (
            Emulation(Document(tables, "lab", tmp_path)) as emulation,
            Bench(emulation.document) as bench,
        ):
            assert emulation.document.tables["analyzers"]["vna"]["resource"].endswith("::INSTR")
            assert bench.analyzer.sweep(TONES_HZ).all()
