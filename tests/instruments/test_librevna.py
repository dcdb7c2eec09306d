"""What is particular to LibreVNA-GUI: its releases, and the ports that it drives."""

import numpy as np
import pytest

from hil.common.errors import DeviceError
from tests.instruments.rig import TONES_HZ


@pytest.mark.parametrize("version", ["1.5.0", "1.5.1", "1.6.0"])
def test_an_old_gui_is_named_at_once_and_stopped(analyzer, version):
    rig = analyzer("librevna", gui_version=version)
    with pytest.raises(DeviceError, match=rf"LibreVNA-GUI is {version}.*1\.6\.1 or later"):
        rig.connect(retries=3)
    assert list(rig.emulator.received).count("*IDN?") == 1
    assert not rig.device.radiating


def test_a_gui_too_old_to_tell_its_version_or_to_stop(analyzer):
    rig = analyzer("librevna", gui_version="1.4.1")
    with pytest.raises(DeviceError, match=r"older than 1\.5.*1\.6\.1 or later.*by hand"):
        rig.connect(retries=3)
    assert list(rig.emulator.received) == ["*IDN?"]


@pytest.mark.parametrize("version", ["1.6.1", "1.10.0"])
def test_a_later_gui_measures(analyzer, version):
    rig = analyzer("librevna", gui_version=version)
    np.testing.assert_allclose(rig.connect().sweep(TONES_HZ), rig.room.at(TONES_HZ), rtol=1e-5)


@pytest.mark.parametrize("told", ["Not connected,1.6.5", "dummy_serial,1.6.2"])
def test_a_gui_without_its_analyzer_is_named_at_once(analyzer, told):
    rig = analyzer("librevna")
    gui = rig.emulator.family
    gui.identity, gui.serial = f"LibreVNA,LibreVNA-GUI,{told}", "Not connected"
    with pytest.raises(DeviceError, match="no analyzer connected"):
        rig.connect(retries=3)
    assert list(rig.emulator.received).count("*IDN?") == 1


@pytest.mark.parametrize(("tx", "rx"), [(1, 2), (2, 1)])
@pytest.mark.parametrize("calibration", ["None", "ThroughNormalization_12", "SOLT_1"])
def test_only_the_transmit_port_is_driven_and_closing_undoes_that(analyzer, tx, rx, calibration):
    rig = analyzer("librevna", tx_ports=tx, rx_ports=rx)
    gui = rig.emulator.family
    gui.calibration, gui.paused = calibration, {"S22"}
    vna = rig.connect()
    vna.sweep(TONES_HZ)
    assert gui.driven == {tx}
    vna.close()
    assert (gui.excite_all, gui.paused) == (True, {"S22"})


@pytest.mark.parametrize("calibration", ["SOLT_12", "TRL_12"])
def test_a_two_port_calibration_gets_the_reverse_sweep_that_it_needs(analyzer, calibration):
    rig = analyzer("librevna")
    gui = rig.emulator.family
    gui.calibration, gui.excite_all, gui.paused = calibration, False, {"S12", "S22"}
    vna = rig.connect()
    vna.sweep(TONES_HZ)
    assert gui.driven == {1, 2}
    vna.close()
    assert not gui.excite_all


def test_a_gui_before_1_6_answers_every_command_and_keeps_its_path(analyzer, client):
    gui = client(analyzer("librevna", gui_version="1.5.1"))
    lines = ["VNA:ACQ:STOP", "RUN?", "VNA:ACQ:RUN?", ":VNA:ACQ:RUN?"]
    assert [gui.query(line) for line in lines] == ["", "FALSE", "ERROR", "FALSE"]
