"""The AD936x's own calibrations: one tone at the bench's carrier, and no stale correction."""

import numpy as np
import pytest

from hil.common.errors import DeviceError
from hil.sim_backends.emulators.iiod.quadrature import TxCalibration
from hil.sim_backends.emulators.iiod.tree import Attribute
from tests.radios.rig import FREQUENCY_HZ, tone


def tones_hz(rig):
    return [chip.calibration.tones_hz for chip in rig.board.chips]


def images_db(radio):
    radio.transmit([tone(16)] * radio.spec.tx)
    spectrum = np.abs(np.fft.fft(radio.capture(256).samples))
    return 20 * np.log10(spectrum[:, -16] / spectrum[:, 16] + 1e-9)


@pytest.mark.parametrize(
    ("driver", "tx", "counts"),
    [
        ("pluto", 1, [1]),
        ("pluto", 0, [0]),
        ("ad9361", 2, [1]),
        ("fmcomms5", 0, [0, 0]),
        ("fmcomms5", 2, [1, 0]),
        ("fmcomms5", 3, [1, 1]),
    ],
)
def test_only_a_chip_that_sends_is_calibrated_and_only_once(rig_of, driver, tx, counts):
    rig = rig_of(driver, tx=tx)
    with rig.opened() as radio:
        assert [chip.sending for chip in rig.board.chips] == [bool(count) for count in counts]
        rig.emulator.server.drop_clients()
        radio.capture(64)  # over a new connection
        radio.tune(FREQUENCY_HZ)
    assert tones_hz(rig) == [[FREQUENCY_HZ] * count for count in counts]


@pytest.mark.parametrize("command", [6, 18, 30, 42])
def test_a_restart_while_opening_sends_no_further_tone(rig_of, command):
    rig = rig_of(faults={"reboot": [command]})
    with rig.opened():
        assert tones_hz(rig) == [[]]  # of the board before its restart
        assert rig.emulator.board.chips[0].calibration.tones_hz == [FREQUENCY_HZ]


def test_a_receiver_never_powers_its_transmit_oscillator(rig_of, mocker):
    rig = rig_of(tx=0)
    writes = mocker.spy(rig.board.chips[0].tx_lo_down, "set")
    with rig.opened() as radio:
        radio.tune(2.4e9)
    assert {call.args for call in writes.call_args_list} == {("1",)}
    assert tones_hz(rig) == [[]]


def test_calibrations_run_at_minimum_gain_and_sending_resumes(rig, mocker):
    chip, gains_db = rig.board.chips[0], []
    run = mocker.patch.object(chip.calibration, "_run")
    run.side_effect = lambda: gains_db.append(str(chip.tx_gain_db[0]))
    with rig.opened() as radio:
        radio.transmit([tone()])
        radio.tune(2.4e9)
        assert gains_db == ["-89.75"] * 2
        assert rig.device.radiating
        assert float(chip.tx_gain_db[0]) == -10


@pytest.mark.parametrize("driver", ["pluto", "fmcomms5"])
def test_both_corrections_fit_the_carrier(rig_of, driver):
    rig = rig_of(driver)
    for frequency_hz in (FREQUENCY_HZ, 3.5e9):  # the second opening finds the tracking off
        with rig.opened(frequency_hz=frequency_hz) as radio:
            assert images_db(radio).max() < -50
            for retuned_hz in (frequency_hz - 60e6, frequency_hz - 120e6):
                radio.tune(retuned_hz)
                assert images_db(radio).max() < -50
            assert not any(float(chip.tracking.enabled) for chip in rig.board.chips)
    assert tones_hz(rig)[-1] == [FREQUENCY_HZ, FREQUENCY_HZ - 120e6, 3.5e9, 3.38e9]


def test_the_calibration_can_be_declined_at_the_price_of_an_image(rig):
    with rig.opened(calibrate_tx=False) as radio:
        assert images_db(radio).max() > -30
    assert tones_hz(rig) == [[]]


def test_the_next_program_finds_the_calibrations_automatic(rig):
    with rig.opened():
        pass
    with rig.pyadi() as sdr:
        assert sdr._ctrl.attrs["calib_mode"].value == "auto"
        assert rig.read("voltage0", "quadrature_tracking_en") == "1"


def test_firmware_that_ignores_the_manual_mode_is_refused_before_any_tone(rig_of, mocker):
    mocker.patch.object(TxCalibration, "attribute", return_value=Attribute(lambda: "auto", len))
    rig = rig_of()
    with pytest.raises(DeviceError, match=r"calibration tones.*update its firmware"):
        rig.radio().open()
    assert tones_hz(rig) == [[]]
    rig.assert_off()
