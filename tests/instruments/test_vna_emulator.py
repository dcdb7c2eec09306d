"""The analyzer emulators, through clients that this project did not write."""

import numpy as np
import pytest
import pyvisa
import skrf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from skrf.vi.vna import ValuesFormat
from skrf.vi.vna.cmt.cobalt import Cobalt
from skrf.vi.vna.keysight.pna import PNA
from skrf.vi.vna.rohde_schwarz.zna import ZNA
from skrf.vi.vna.rohde_schwarz.zva import ZVA

from tests.instruments.rig import DIALECTS, TONES_HZ

AXIS = f"SENS:FREQ:STAR {TONES_HZ[0]};STOP {TONES_HZ[-1]};:SENS:SWE:POIN {len(TONES_HZ)}"


@pytest.fixture
def peer(analyzer, cleanup):
    def connect(driver, dialect, **ports):
        rig = analyzer(dialect, **ports)
        vna = driver(rig.table["resource"])
        cleanup.callback(vna._resource.close)
        vna.timeout = 5000
        vna.ch1.frequency = skrf.Frequency.from_f(TONES_HZ, unit="Hz")
        return rig, vna

    return connect


@pytest.mark.parametrize(
    ("driver", "dialect"), [(PNA, "pna"), (ZVA, "zva"), (ZNA, "znb"), (Cobalt, "cmt")]
)
def test_scikit_rf_measures_the_room(peer, driver, dialect):
    rig, vna = peer(driver, dialect)
    network = vna.ch1.get_sdata(2, 1)
    np.testing.assert_allclose(network.f, TONES_HZ)
    np.testing.assert_allclose(network.s, rig.room.at(TONES_HZ), rtol=1e-7)
    vna.check_errors()


def test_scikit_rf_reads_a_multiport_matrix(peer):
    rig, vna = peer(ZVA, "zva", tx=2, rx=2)
    np.testing.assert_allclose(
        vna.ch1.get_snp_network().s[:, 2:, :2], rig.room.at(TONES_HZ), rtol=1e-7
    )
    vna.check_errors()


def test_scikit_rf_reads_single_precision(peer):
    rig, vna = peer(PNA, "pna")
    vna.ch1.create_measurement("mine", "S21")
    vna.active_measurement = "mine"
    vna.query_format = ValuesFormat.BINARY_32
    np.testing.assert_allclose(vna.ch1.active_trace_sdata, rig.room.at(TONES_HZ).ravel(), 1e-6)


def test_short_and_long_forms_case_units_and_joined_commands(analyzer, client):
    vna = client(analyzer())
    vna.write(":sense1:frequency:start 5 GHz;STOP 5100MHZ;*WAI;stop 5.2e9")
    assert vna.query("FREQ:STAR?;:Sens:FREQuency:STOP?") == "5000000000;5200000000"
    assert vna.query("SYST:ERR?") == '+0,"No error"'


@pytest.mark.parametrize(
    ("dialect", "line", "code"),
    [
        ("pna", "CALC1:PAR:SDEF 'a','S21'", -113),
        ("pna", "INIT:CONT:ALL OFF", -113),
        ("zva", "INIT:CONT:ALL OFF", -113),
        ("znb", "SENS1:SWE:MODE SING", -113),
        ("znb", "CALC1:PAR1:DEF S21", -113),
        ("cmt", "CALC1:DATA? SDATA", -113),
        ("cmt", "VNA:ACQ:STOP", -113),
        ("cmt", "TRIG:SING", -211),
        ("pna", "TRIG:SOUR BUS", -224),
        ("pna", "SENS:FREQU:STAR 1e9", -113),
        ("pna", "SENS:FREQ:STAR 1e9;SENS:FREQ:STOP 2e9", -113),
        ("pna", "SENS:FREQ:STAR", -109),
        ("pna", "SENS:FREQ:STAR 1e9,2e9", -108),
        ("pna", "SENS:FREQ:STAR fast", -104),
        ("pna", "SENS:FREQ:STAR 1", -222),
    ],
)
def test_a_foreign_or_wrong_command_goes_to_the_error_queue(analyzer, client, dialect, line, code):
    vna = client(analyzer(dialect))
    vna.write(line)
    assert [int(vna.query("SYST:ERR?").split(",")[0]) for _ in range(2)] == [code, 0]


@pytest.mark.parametrize(("form", "datatype"), [("REAL", "f"), ("REAL,64", "d")])
@pytest.mark.parametrize(("order", "big"), [("NORM", True), ("SWAP", False)])
def test_widths_and_byte_orders(analyzer, client, form, datatype, order, big):
    vna = client(analyzer("znb"))
    query = f"{AXIS};:FORM {form};:FORM:BORD {order};:CALC:DATA:STIM?"
    np.testing.assert_allclose(vna.query_binary_values(query, datatype, big), TONES_HZ, 1e-7)


def test_copper_mountain_sends_only_text_on_its_socket(analyzer, client):
    vna = client(analyzer("cmt"))
    assert vna.query_ascii_values(f"{AXIS};:FORM:DATA REAL;:SENS:FREQ:DATA?") == list(TONES_HZ)


def test_data_is_stale_without_a_trigger_and_a_wait(analyzer, client):
    rig = analyzer("znb")
    vna = client(rig)

    def gain(before=""):
        values = vna.query_ascii_values(f"{before}:CALC:DATA? SDAT", container=np.array)
        return abs(values.view(complex)[0] / (0.01 + 0.02j))

    assert gain(f"{AXIS};:CALC:PAR:SDEF 'a','S21';") == pytest.approx(1)
    rig.room.gain = 2.0
    assert [gain(), gain()] == pytest.approx([1, 2])  # running freely
    rig.room.gain = 3.0
    assert [gain("INIT:CONT OFF;"), gain(), gain("INIT;*WAI;")] == pytest.approx([2, 2, 3])
    assert gain("OUTP OFF;:INIT;*WAI;") < 1e-6
    assert not rig.device.radiating
    assert gain("OUTP ON;:INIT;*WAI;") == pytest.approx(3)
    rig.room.gain, rig.emulator.sweeper.sweep_s = 4.0, 1e3
    assert gain("INIT;") == pytest.approx(3)


def test_a_late_reply_answers_the_next_query_of_a_plain_client(analyzer, client):
    rig = analyzer()
    vna = client(rig)
    rig.emulator.inject("late", "*IDN?")
    vna.timeout = 50
    with pytest.raises(pyvisa.VisaIOError):
        vna.query("*IDN?")
    vna.timeout = 5000
    assert vna.query("*OPC?").startswith("Keysight")


def test_librevna_has_no_error_queue_and_one_client(analyzer, client):
    rig = analyzer("librevna")
    first = client(rig)
    first.write("SYST:ERR?")
    assert [first.query("*ESR?"), first.query("*ESR?")] == ["32", "0"]
    rig.emulator.sweeper.sweep_s = 1e3
    assert first.query("VNA:ACQ:SINGLE TRUE;*OPC?") == "1"
    assert [first.query("VNA:ACQ:FIN?"), first.query("VNA:TRAC:DATA? S21")] == ["FALSE", "EMPTY"]
    assert client(rig).query("*IDN?").startswith("LibreVNA")
    first.timeout = 50
    with pytest.raises((pyvisa.VisaIOError, ConnectionError)):
        first.query("*IDN?")


HEADERS = ["SENS:FREQ:STAR", "SWE:POIN", "FORM", "CALC:PAR:SEL", "CALC:PAR3:DEF", "CALC:PAR:COUN"]
HEADERS += ["CALC:DATA?", "CALC:DATA:SGR?", "VNA:TRAC:DATA?", "VNA:TRAC:PARAM", "SENS:DATA:CORR?"]
PARAMETERS = ["", "S21", "S99", "SDAT", "REAL", "-1", "1e99", "3", "'a;b'", "'", "a,b,c", "²"]
COMMANDS = st.tuples(st.sampled_from(HEADERS), st.sampled_from(PARAMETERS)).map(" ".join)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_no_line_breaks_the_parser(analyzer, dialect):
    emulator = analyzer(dialect).emulator

    @settings(
        max_examples=60, deadline=None, derandomize=True, suppress_health_check=[*HealthCheck]
    )
    @given(st.lists(COMMANDS | st.text(max_size=12), max_size=4).map(";:".join))
    def check(line):
        emulator.answer(line)
        assert b"emulated" in emulator.answer("*idn?")
        assert len(emulator.errors) <= 20

    check()
