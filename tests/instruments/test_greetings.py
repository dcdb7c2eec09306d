"""Instruments on a socket that speak first."""

import numpy as np
import pytest

from hil.drivers.visa import VisaConnection, VisaSettings
from hil.sim_backends.emulators.base import TcpServer
from tests.instruments.rig import TONES_HZ

GREETINGS = ["Welcome to the SCPI server\r\n", "Acme,VNA1,42,1.0\nReady\n", "\u00ff\u00fb> "]


@pytest.fixture(autouse=True)
def patient(mocker):
    """A busy machine may hold an emulator's greeting back for longer than an instrument does."""
    mocker.patch("hil.drivers.visa.QUIET_S", 0.15, create=True)


@pytest.mark.parametrize("greeting", GREETINGS)
def test_an_analyzer_that_greets_every_new_connection(analyzer, greeting):
    rig = analyzer(greeting=greeting)
    vna = rig.connect(timeout_s=0.5)
    assert vna.identity()["model"] == "N5227B"
    rig.emulator.inject("unplug", "SDATA")
    np.testing.assert_allclose(vna.sweep(TONES_HZ), rig.room.at(TONES_HZ))
    vna.close()
    assert not rig.device.radiating


@pytest.mark.parametrize("dialect", ["scpi", "mini-circuits"])
def test_a_switch_that_greets(switch, dialect):
    rig = switch(dialect=dialect, greeting=GREETINGS[0])
    driver = rig.connect(retries=0)
    driver.select(3)
    assert "emulated" in driver.identity()
    assert (rig.world.switches[rig.device.spec], driver.check()) == (3, True)


def test_a_greeting_that_comes_only_after_the_first_question(cleanup):
    def serve(connection):
        greeting = b"Welcome\n"
        while line := connection.recv(99):
            connection.sendall(greeting + line)
            greeting = b""

    server = TcpServer(serve)
    cleanup.callback(server.stop)
    resource = f"TCPIP::127.0.0.1::{server.port}::SOCKET"
    link = VisaConnection("meter", VisaSettings(resource=resource))
    link.open()
    cleanup.callback(link.close)
    assert [link.query("first"), link.query("second")] == ["first", "second"]
