"""The analyzer driver, through pyvisa, against a room that is known in closed form."""

import numpy as np
import pytest
import pyvisa

from hil.common.errors import DeviceError, InputError
from hil.drivers.contracts import Analyzer
from hil.drivers.instruments import dialects
from hil.drivers.instruments.instrument import recognise
from tests.instruments.rig import CARRIER_HZ, DIALECTS, TONES_HZ, build, refused_resource

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
TRIGGERS = {"pna": "MODE SING", "znb": "INIT1:IMM", "zva": "INIT1:IMM", "cmt": "SEQ:SING"}
TRIGGERS["librevna"] = "ACQ:SINGLE"
READS = {"pna": "SDATA", "znb": "SDATA", "zva": "SDATA", "cmt": "CORR?", "librevna": "TRAC:DATA?"}
SHORT_S = 0.4


def assert_reads_the_room(vna, rig, frequencies_hz=TONES_HZ):
    # LibreVNA prints six digits.
    np.testing.assert_allclose(vna.sweep(frequencies_hz), rig.room.at(frequencies_hz), rtol=1e-5)


@every_dialect
def test_it_recognises_the_analyzer_and_reads_each_new_state(analyzer, dialect):
    rig = analyzer(dialect)
    vna = rig.connect()
    assert isinstance(vna, Analyzer)
    assert vna.identity()["dialect"] == dialect
    assert "emulated" in vna.identity()
    for rig.room.gain in (1.0, -2j, 0.5):
        assert_reads_the_room(vna, rig)
    assert rig.emulator.errors == []


@every_dialect
@pytest.mark.parametrize("points", [1, 2, 1601])
def test_any_number_of_points(analyzer, dialect, points):
    rig = analyzer(dialect)
    vna = rig.connect(if_bandwidth_hz=2e4)
    assert_reads_the_room(vna, rig, np.linspace(5.9e9, 6e9, points))
    assert_reads_the_room(vna, rig, np.array([6e9]))  # the end of a LibreVNA's range
    assert_reads_the_room(vna, rig)
    assert rig.emulator.sweeper.values["bandwidth"] == 2e4


@every_dialect
def test_many_ports_in_the_order_of_the_file(analyzer, dialect):
    rig = analyzer(dialect, tx=2, rx=3, tx_ports=[4, 1], rx_ports=[2, 12, 3])
    assert_reads_the_room(rig.connect(), rig)
    rig.drivers[0].close()
    swapped = rig.connect(tx_ports=[1, 4]).sweep(TONES_HZ)
    np.testing.assert_allclose(swapped, rig.room.at(TONES_HZ)[..., ::-1], rtol=1e-5)


@every_dialect
def test_the_source_is_on_only_from_a_sweep_to_a_mute(analyzer, dialect):
    rig = analyzer(dialect)
    assert rig.device.radiating
    vna = rig.connect(power_dbm=-23.5)
    assert not rig.device.radiating
    for silence in (vna.mute, vna.close):
        vna.sweep(TONES_HZ)
        assert rig.device.radiating
        assert rig.emulator.sweeper.values["power"] == -23.5
        silence()
        assert not rig.device.radiating
    vna.close()
    with pytest.raises(DeviceError, match="not open"):
        vna.sweep(TONES_HZ)


@pytest.mark.parametrize("dialect", ["pna", "znb"])
@pytest.mark.parametrize("quirk", [{"swap_is_big_endian": True}, {"block_line_feed": False}])
def test_byte_order_and_block_endings_are_not_assumed(analyzer, dialect, quirk):
    rig = analyzer(dialect, **quirk)
    assert_reads_the_room(rig.connect(), rig)


def test_a_wrong_float_width_is_refused(analyzer):
    rig = analyzer("znb")
    vna = rig.connect()
    rig.emulator.family.bits = 32
    with pytest.raises(DeviceError, match="20 bytes, not 5 numbers of 64 bits"):
        vna.sweep(TONES_HZ)


@pytest.mark.parametrize("dialect", ["pna", "znb", "cmt"])
def test_what_the_last_user_left_behind_does_not_matter(analyzer, client, dialect):
    rig = analyzer(dialect)
    assert client(rig).query("NONSENSE;:SENS:AVER ON;:FORM:BORD NORM;*OPC?") == "1"
    rig.connect().close()
    vna = rig.connect()
    for rig.room.gain in (1.0, 3.0):
        assert_reads_the_room(vna, rig)


@every_dialect
def test_a_refused_trigger_never_gives_the_last_sweep(analyzer, dialect):
    rig = analyzer(dialect)
    vna = rig.connect()
    vna.sweep(TONES_HZ)
    rig.emulator.inject("refuse", TRIGGERS[dialect], times=2)
    with pytest.raises(DeviceError, match=r"analyzer: the sweep failed: (-200|\*ESR\? is 32)"):
        vna.sweep(TONES_HZ)
    assert not rig.device.radiating
    rig.room.gain = 2.0
    assert_reads_the_room(vna, rig)


@pytest.mark.parametrize("dialect", ["pna", "cmt", "librevna"])
@pytest.mark.parametrize("fault", ["late", "unplug"])
def test_one_lost_reply_costs_only_a_new_sweep(analyzer, dialect, fault):
    rig = analyzer(dialect)
    vna = rig.connect(timeout_s=SHORT_S)
    rig.emulator.inject(fault, READS[dialect])
    for rig.room.gain in (1.0, 2.0):
        assert_reads_the_room(vna, rig)
    assert sum(TRIGGERS[dialect] in line for line in rig.emulator.received) >= 3


def test_a_refused_query_is_explained_from_the_error_queue(analyzer):
    rig = analyzer()
    vna = rig.connect(timeout_s=SHORT_S)
    rig.emulator.inject("refuse", "SDATA", times=2)
    with pytest.raises(DeviceError, match=r"no answer in time.*Execution error"):
        vna.sweep(TONES_HZ)
    assert not rig.device.radiating


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"1,2,3\n", "3 numbers, not 10"),
        (b"busy\n", "'busy', not numbers"),
        (b"9.91E37," * 9 + b"0\n", "impossible values"),
        (b"nan," * 9 + b"0\n", "impossible values"),
        (b"0," * 9 + b"0\n", "empty"),
    ],
)
def test_an_implausible_trace_is_refused(analyzer, reply, cause):
    rig = analyzer("cmt")
    vna = rig.connect()
    rig.emulator.inject(reply, "CORR?", times=2)
    with pytest.raises(DeviceError, match=cause):
        vna.sweep(TONES_HZ)


def test_a_source_that_stays_off_is_not_taken_for_a_weak_channel(analyzer):
    rig = analyzer()
    vna = rig.connect()
    rig.emulator.inject("ignore", "OUTP ON", times=2)
    with pytest.raises(DeviceError, match="only noise"):
        vna.sweep(TONES_HZ)


def test_a_sweep_that_never_ends_meets_the_deadline(analyzer):
    rig = analyzer("librevna")
    vna = rig.connect(timeout_s=SHORT_S)
    rig.emulator.sweeper.sweep_s = 1e3
    with pytest.raises(DeviceError, match="did not finish"):
        vna.sweep(TONES_HZ)
    assert not rig.device.radiating


@every_dialect
def test_settings_out_of_range_are_refused_even_where_the_analyzer_clamps(analyzer, dialect):
    rig = analyzer(dialect)
    with pytest.raises(DeviceError, match=r"out of range|power_dbm is outside"):
        rig.connect(power_dbm=-120)
    assert not rig.device.radiating
    with pytest.raises(DeviceError, match=r"out of range|outside its range"):
        rig.connect().sweep(np.array([5e9, 90e9]))
    assert not any(TRIGGERS[dialect] in line for line in rig.emulator.received)


@every_dialect
@pytest.mark.parametrize(("key", "value"), [("power", 0.0), ("start", 5e9)])
def test_a_change_on_the_front_panel_is_caught_before_the_source_is_on(
    analyzer, dialect, key, value
):
    rig = analyzer(dialect)
    vna = rig.connect()
    vna.sweep(TONES_HZ)
    vna.mute()
    rig.emulator.sweeper.set(key, value)
    rig.emulator.received.clear()
    with pytest.raises(DeviceError, match="changed on the analyzer"):
        vna.sweep(TONES_HZ)
    assert not {"OUTP ON", "VNA:ACQ:SINGLE TRUE"} & set(rig.emulator.received)


@every_dialect
def test_an_interrupt_within_a_sweep_turns_the_source_off(analyzer, dialect, mocker):
    rig = analyzer(dialect)
    vna = rig.connect()
    mocker.patch.object(vna, "_trace", side_effect=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        vna.sweep(TONES_HZ)
    assert not rig.device.radiating


@pytest.mark.parametrize("cut", ["cable", "pyvisa's exit handler"])
def test_closing_reconnects_to_turn_the_source_off(analyzer, cut):
    rig = analyzer()
    vna = rig.connect(timeout_s=SHORT_S)
    vna.sweep(TONES_HZ)
    if cut == "cable":
        rig.emulator.drop_clients()
    else:
        pyvisa.ResourceManager("@py").close()
    vna.close()
    assert not rig.device.radiating


def test_a_source_that_cannot_be_turned_off_is_reported(analyzer):
    rig = analyzer()
    vna = rig.connect()
    vna.sweep(TONES_HZ)
    rig.emulator.inject("ignore", "OUTP OFF", times=2)
    with pytest.raises(DeviceError, match="may still be on"):
        vna.close()


def test_a_port_that_the_analyzer_lacks(analyzer):
    with pytest.raises(DeviceError, match=r"S31.*check tx_ports and rx_ports"):
        analyzer().connect(rx_ports=3)


def test_the_file_names_the_dialect_of_an_unknown_model(analyzer):
    rig = analyzer("znb")
    rig.emulator.family.identity = "Acme,VNA1,42,1.0"
    with pytest.raises(DeviceError, match=r"Acme.*set dialect"):
        rig.connect()
    with pytest.raises(DeviceError, match=r"'SYST:CHAN:HOLD' failed: -113"):
        rig.connect(dialect="pna")
    vna = rig.connect(dialect="ZNB")
    assert_reads_the_room(vna, rig)
    assert "emulated" not in vna.identity()


def test_a_dialect_that_contradicts_the_analyzer(analyzer):
    rig = analyzer("librevna")
    with pytest.raises(DeviceError, match="speaks 'librevna'"):
        rig.connect(dialect="cmt")
    assert not rig.device.radiating


@pytest.mark.parametrize(
    ("identity", "dialect"),
    [
        ("Agilent Technologies,E8362C,MY1,A.09", "pna"),
        ("Rohde-Schwarz,ZNB8-4Port,1311601044,2.70", "znb"),
        ("CMT, M5065, 1, 21.1", "cmt"),
        ("Keysight Technologies,E5071C,MY1,B.14", None),  # an ENA takes other commands
        ("Rohde&Schwarz,SMBV100B,1,4.7", None),
    ],
)
def test_identities(identity, dialect):
    assert recognise(identity, dialects.DIALECTS) == dialect


def test_nothing_listens():
    with refused_resource() as resource:
        vna = build("analyzer", {"driver": "vna", "resource": resource, "power_dbm": -10})
        with pytest.raises(DeviceError, match=r"analyzer .*refused"):
            vna.open()
        vna.close()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "power_dbm: is required"),
        ({"power_dbm": 0, "rx_ports": [1]}, "only once"),
        ({"power_dbm": 0, "tx_ports": [0]}, "tx_ports"),
        ({"power_dbm": 0, "dialect": "ena"}, "librevna"),
    ],
)
def test_bad_keys(keys, message):
    with refused_resource() as resource, pytest.raises(InputError, match=message):
        build("analyzer", {"driver": "vna", "resource": resource, **keys})


@pytest.mark.parametrize(
    "frequencies_hz", [[], [1e9, 2e9, 4e9], [2e9, 1e9], [np.nan], np.full(30_000, CARRIER_HZ)]
)
def test_bad_frequencies(analyzer, frequencies_hz):
    with pytest.raises(InputError, match="a sweep"):
        analyzer().connect().sweep(np.array(frequencies_hz))
