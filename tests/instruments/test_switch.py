"""The switch driver, through pyvisa, judged by where the simulated switch stands."""

import pytest

from hil.common.errors import DeviceError, InputError
from hil.drivers.contracts import Switch
from hil.sim_backends.emulators.dialogue import InstrumentSettings, LineServer
from tests.instruments.rig import build, refused_resource

OWN = {"select": "P{port}", "read_back": "P?", "read_back_reply": "at {port}", "terminator": "\r"}
KINDS = [
    (16, {"dialect": "scpi"}),
    (2, {"dialect": "mini-circuits"}),
    (4, {"dialect": "mini-circuits"}),
    (3, {**OWN, "port_names": ["left", "top", "right"]}),
    (4, {"select": "SET {port}", "reply": "OK", "read_back": "GET", "read_back_mask": 0xF0}),
    (4, {"select": "CLOS (@{port})", "read_back": "CLOS? (@{port})", "read_back_reply": "1"}),
]


def position(rig):
    return rig.world.switches[rig.device.spec]


@pytest.mark.parametrize(("ports", "settings"), KINDS)
def test_each_port_is_reached_and_a_stuck_switch_is_caught(switch, ports, settings):
    rig = switch(ports, **settings)
    rig.device.select(1)
    driver = rig.connect()
    assert isinstance(driver, Switch)
    assert "emulated" in driver.identity()
    assert position(rig) == 0
    for port in reversed(range(ports)):
        driver.select(port)
        assert position(rig) == port
    rig.emulator.stuck = True
    with pytest.raises(DeviceError, match="switch: it did not switch"):
        driver.select(1)


def test_the_lines_on_the_wire(switch):
    rig = switch(4, dialect="mini-circuits")
    rig.connect().select(2)
    opening, moving = ["MN?", "SETP=1", "SWPORT?"], ["SWPORT?", "SETP=4", "SWPORT?"]
    assert list(rig.emulator.server.received) == opening + moving


def test_a_relay_in_place_is_spared_but_one_that_was_moved_is_put_back(switch):
    rig = switch()
    driver = rig.connect()
    driver.select(0)
    assert list(rig.emulator.server.received).count("ROUT:CLOS (@101)") == 1
    rig.device.select(3)
    driver.select(0)
    assert position(rig) == 0


def test_it_waits_for_the_relay(switch, mocker):
    driver = switch().connect(settle_s=0.02)
    clock = mocker.patch("hil.drivers.instruments.switch.time", **{"monotonic.return_value": 0.0})
    driver.select(1)
    clock.sleep.assert_called_once_with(0.02)


def test_a_refused_command_is_reported(switch):
    rig = switch(2, dialect="mini-circuits")
    with pytest.raises(DeviceError, match="answers 'SETB=0' with '0'"):
        rig.connect(select="SETB={port}")


@pytest.mark.parametrize("fault", ["late", "unplug"])
def test_one_lost_reply_is_survived(switch, fault):
    rig = switch(4, dialect="mini-circuits")
    driver = rig.connect(timeout_s=0.4)
    rig.emulator.server.inject(fault, "SETP")
    for port in (3, 1):
        driver.select(port)
        assert position(rig) == port


class TwoSwitchBox(LineServer):
    one_client = True
    state = connections = 0

    def _serve(self, connection):
        self.connections += 1
        super()._serve(connection)

    def answer(self, line):
        if line.startswith("SET"):
            bit = 1 << "AB".index(line[3])
            self.state = self.state & ~bit | bit * int(line[5])
        return f"{self.state if line == 'SWPORT?' else 1}\r\n".encode()


def test_the_switches_of_one_box_share_its_one_connection(cleanup):
    box = TwoSwitchBox(InstrumentSettings())
    table = {"driver": "visa", "resource": box.listen(), "ports": 2, "port_names": [0, 1]}
    table |= {"reply": "1", "read_back": "SWPORT?", "identify": "", "settle_s": 0}
    cleanup.callback(box.stop)
    a = build("switch", table | {"side": "tx", "select": "SETA={port}", "read_back_mask": 1})
    b = build("switch", table | {"side": "rx", "select": "SETB={port}", "read_back_mask": 2})
    for driver in (a, b):
        driver.open()
        cleanup.callback(driver.close)
    for port_a, port_b in [(0, 1), (1, 1), (1, 0)]:
        a.select(port_a)
        b.select(port_b)
        assert box.state == port_a + 2 * port_b
    a.close()
    b.select(1)
    assert (box.state, box.connections) == (3, 1)


def test_a_wrong_port_and_a_closed_switch(switch):
    driver = switch().connect()
    for port in (-1, 4):
        with pytest.raises(InputError, match="not from 0 to 3"):
            driver.select(port)
    driver.close()
    with pytest.raises(DeviceError, match="not open"):
        driver.select(0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"reply": "1"}, "select must contain"),
        ({"select": "SETA=1", "reply": "1"}, "select must contain"),
        ({"select": "S{port}"}, "give reply or read_back"),
        ({"select": "S{port}", "reply": "1", "port_names": [1, 1]}, "2 different names"),
        ({"select": "S{port}", "reply": "1", "port_names": [1, 2, 3]}, "2 different names"),
    ],
)
def test_bad_keys(keys, message):
    with refused_resource() as resource, pytest.raises(InputError, match=message):
        build("switch", {"driver": "visa", "resource": resource, "side": "tx", "ports": 2, **keys})
