"""What differs between boards: channels, filters and sample rates."""

import numpy as np
import pytest

from hil.common.errors import DeviceError, InputError
from tests.radios.rig import LOOP_GAIN, level, strongest_bin, tone


def assert_loops(radio, count=256):
    cycles = 8 + 5 * np.arange(radio.spec.tx)
    radio.transmit([tone(c) for c in cycles])
    samples = radio.capture(count).samples
    assert strongest_bin(samples[:, :256]).tolist() == cycles.tolist()
    assert level(samples) == pytest.approx([LOOP_GAIN / 2] * radio.spec.rx, rel=0.02)


def test_an_fmcomms5_works_with_three_channels(rig_of):
    rig = rig_of("fmcomms5", tx=3, rx=3)
    with rig.opened() as radio:
        assert_loops(radio)
        assert not rig.board.tx.samples[3].any()
        assert float(rig.board.chips[1].tx_gain_db[1]) == -89.75
        with pytest.raises(InputError, match="at most 1048576"):  # the fourth takes room too
            radio.capture(2**20 + 1)


@pytest.mark.parametrize("driver", ["pluto", "ad9361"])
def test_an_fmcomms4_or_adrv9364_opens(rig_of, driver):
    with rig_of(driver, board="ad9364").opened() as radio:
        assert_loops(radio)


@pytest.mark.parametrize("rate_hz", [521e3, 20e6, 20e6 + 0.4, 20e6 + 1, 40e6, 50e6, 61.44e6])
def test_the_power_is_the_same_at_every_sample_rate(rig, rate_hz):
    with rig.opened():
        pass  # leaves a filter under which the chip advertises 30.72 MS/s at most
    with rig.opened(sample_rate_hz=rate_hz) as radio:
        assert_loops(radio)
        rig.emulator.server.drop_clients()
        assert level(radio.capture(256).samples) == pytest.approx([LOOP_GAIN / 2], rel=0.02)


def test_a_stock_pluto_refuses_a_band_wider_than_its_filters(rig_of):
    rig = rig_of(chip="ad9363")
    with rig.opened(frequency_hz=2.4e9, sample_rate_hz=20e6) as radio:
        assert_loops(radio)
    with pytest.raises(DeviceError, match=r"filters.* 20 MHz.*sample_rate_hz.*AD9364"):
        rig.radio(2.4e9, sample_rate_hz=30e6).open()
    rig.assert_off()


@pytest.mark.parametrize(("driver", "channels"), [("pluto", 1), ("ad9361", 2)])
def test_a_two_channel_pluto_stops_at_half_the_rate(rig_of, driver, channels):
    rig = rig_of(driver, board="pluto-2r2t", tx=channels, rx=channels)
    with rig.opened(sample_rate_hz=30.72e6) as radio:
        assert_loops(radio)
    with pytest.raises(DeviceError, match=r"at most 30\.72 MS/s.*2r2t"):
        rig.radio(sample_rate_hz=40e6).open()
    rig.assert_off()


def test_a_two_channel_plutos_decimation_is_undone(rig_of):
    rig = rig_of("ad9361", board="pluto-2r2t")
    with rig.pyadi() as sdr:
        sdr._rxadc.find_channel("voltage0").attrs["sampling_frequency"].value = "500000"
    with rig.opened():
        assert rig.device.spec.sample_rate_hz == 4e6
