"""The emulator shows a real board's traps to bare pyadi-iio and to libiio's own programs."""

import errno
import socket
import subprocess
import time

import adi
import iio
import numpy as np
import pytest

from hil.common.errors import InputError
from tests.radios.rig import (
    FREQUENCY_HZ,
    LOOP_GAIN,
    RATE_HZ,
    eventually,
    level,
    strongest_bin,
    tone,
)

DAC, ADC = "cf-ad9361-dds-core-lpc", "cf-ad9361-lpc"


def tool(rig, name, *arguments, data=None):
    done = subprocess.run(
        [name, "-u", rig.uri, *arguments], input=data, capture_output=True, timeout=60, check=True
    )
    assert not done.stderr
    return done.stdout


def send_tone(sdr):
    sdr.gain_control_mode_chan0 = "manual"
    sdr.rx_hardwaregain_chan0 = 30
    sdr.tx_cyclic_buffer = True
    sdr.tx(tone() * 2**15)


@pytest.mark.parametrize(
    ("driver", "names"),
    [
        ("pluto", [ADC, DAC, "TX1_Q_F2", "le:S12/16>>0"]),
        ("ad9361", [ADC, DAC, "TX2_Q_F2"]),
        ("fmcomms5", ["ad9361-phy-B", "cf-ad9361-A", "cf-ad9361-dds-core-B", "voltage7"]),
    ],
)
def test_iio_info_reads_every_attribute(rig_of, driver, names):
    text = tool(rig_of(driver), "iio_info").decode()
    assert "ERROR" not in text
    for name in [*names, "emulated: metahil", "71.000000 dB", "slow_attack"]:
        assert name in text


def test_libiio_programs_loop_a_tone(rig):
    for arguments in (
        "-i -c ad9361-phy voltage0 sampling_frequency 4000000",
        "-i -c ad9361-phy voltage0 gain_control_mode manual",
        "-i -c ad9361-phy voltage0 hardwaregain 30",
        "-c ad9361-phy TX_LO frequency 2400000000",
    ):
        assert arguments.split()[-1] in tool(rig, "iio_attr", *arguments.split()).decode()
    command = ["iio_writedev", "-u", rig.uri, "-c", "-b", "256", DAC]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as writer:
        try:
            writer.stdin.write((tone() * 2**15).view(float).astype("<i2").tobytes())
            writer.stdin.flush()
            eventually(lambda: rig.device.radiating)
            data = tool(rig, "iio_readdev", "-b", "256", "-s", "1024", ADC)
        finally:
            writer.kill()
    received = np.frombuffer(data, "<i2").astype(float).view(complex) / 2048
    # Four blocks, and no seam between them.
    ratio = received / np.tile(tone(), 4)
    assert np.abs(ratio - ratio.mean()).max() < 0.03 * LOOP_GAIN
    assert abs(ratio.mean()) == pytest.approx(2 * LOOP_GAIN, rel=0.01)  # no FIR halves it
    eventually(lambda: not rig.device.radiating)  # a killed client sends no CLOSE


def test_agc_drops_gain_writes_and_hides_the_channel(rig):
    with rig.pyadi() as sdr:
        sdr.rx_hardwaregain_chan0 = 30
        assert sdr.rx_hardwaregain_chan0 != 30
        sdr.tx_cyclic_buffer = True
        sdr.tx(tone() * 2**15)
        before = level(sdr.rx())
        rig.path /= 10
        sdr.rx_destroy_buffer()
        assert level(sdr.rx()) == pytest.approx(before, rel=0.02)


@pytest.mark.parametrize("depth", [1, 4])
def test_queued_blocks_predate_a_change(rig, depth):
    with rig.pyadi() as sdr:
        send_tone(sdr)
        sdr._rxadc.set_kernel_buffers_count(depth)
        sdr._rx_init_channels()
        rig.path /= 2
        levels = [level(sdr.rx()) / 2048 / 0.5 / LOOP_GAIN for _ in range(depth + 1)]
    assert levels == pytest.approx([1] * depth + [0.5], rel=0.02)


def test_a_full_queue_raises_the_overflow_flag(rig):
    with rig.pyadi() as sdr:
        sdr.rx()
        time.sleep(0.005)
        assert sdr._rxadc.reg_read(0x80000088) == 4
        sdr.rx()
        sdr.rx_destroy_buffer()
        assert sdr._rxadc.reg_read(0x80000088) == 4
        sdr._rxadc.reg_write(0x80000088, 4)
        assert sdr._rxadc.reg_read(0x80000088) == 0


def test_the_tone_generators_take_over_when_a_buffer_closes(rig):
    with rig.pyadi() as sdr:
        sdr.dds_single_tone(RATE_HZ // 8, 0.5)
        assert strongest_bin(sdr.rx()) == 128
        sdr.rx_destroy_buffer()
        send_tone(sdr)
        assert strongest_bin(sdr.rx()) == 64
        sdr.rx_destroy_buffer()
        sdr.tx_destroy_buffer()
        received = sdr.rx()
    assert strongest_bin(received) == 128
    assert level(received) / 2048 == pytest.approx(0.5 * LOOP_GAIN, rel=0.02)
    assert rig.device.radiating


def test_only_the_top_12_bits_are_sent(rig):
    with rig.pyadi() as sdr:
        sdr.tx_cyclic_buffer = True
        sdr.tx(np.full(256, 15 + 15j))
        assert not rig.device.radiating


def test_a_plain_buffer_plays_once(rig):
    with rig.pyadi() as sdr:
        sdr.tx(tone() * 2**15)
        assert rig.board.tx.samples.any()
        eventually(lambda: not rig.device.radiating)
        assert sdr._txdac.reg_read(0x80000088) == 1


def test_pyadi_close_leaves_the_buffer_on_the_air(rig):
    with rig.pyadi() as sdr:
        send_tone(sdr)
        sdr.close()
        assert rig.device.radiating


def test_the_receiver_hears_only_its_own_frequency(rig):
    with rig.pyadi() as sdr:
        send_tone(sdr)
        sdr.tx_lo = int(FREQUENCY_HZ) + RATE_HZ // 16
        assert strongest_bin(sdr.rx()) == 128
        sdr.rx_destroy_buffer()
        sdr.tx_lo = int(FREQUENCY_HZ) + RATE_HZ
        assert level(sdr.rx()) < 3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tx_hardwaregain_chan0", 1),
        ("tx_hardwaregain_chan0", -90),
        ("rx_hardwaregain_chan0", 63),
        ("rx_lo", 6_000_000_001),
        ("sample_rate", 62_000_000),
    ],
)
def test_values_out_of_range_are_refused(rig, name, value):
    with rig.pyadi() as sdr:
        sdr.gain_control_mode_chan0 = "manual"
        with pytest.raises(OSError, match="Invalid argument"):
            setattr(sdr, name, value)


def test_filter_writes_and_long_retunes_send_calibration_tones(rig):
    tones_hz = rig.board.chips[0].calibration.tones_hz
    sdr = adi.Pluto(rig.uri)
    sdr._ctrl.find_channel("TX_LO", True).attrs["powerdown"].value = "1"
    sdr.rx_rf_bandwidth = sdr.tx_rf_bandwidth = sdr.sample_rate = RATE_HZ
    assert tones_hz == [2.45e9] * 4  # two bandwidths, the rate and the FIR
    sdr.tx_lo = 2_500_000_000
    sdr.tx_lo = 2_600_000_000
    assert tones_hz[4:] == [2.6e9]
    for mode, count in (("manual", 1), ("manual_tx_quad", 0)):
        tones_hz.clear()
        sdr._ctrl.attrs["calib_mode"].value = mode
        sdr.tx_lo += 10**9
        sdr.rx_rf_bandwidth += 1000
        assert len(tones_hz) == count


@pytest.mark.parametrize(
    ("rate_hz", "gain"), [(20_000_000, 1), (20_000_001, 2), (50_000_000, 2), (61_440_000, 2)]
)
def test_pyadis_filter_doubles_the_amplitude_past_20_megasamples(rig, rate_hz, gain):
    with rig.pyadi() as sdr:
        sdr.sample_rate = rate_hz
        send_tone(sdr)
        assert level(sdr.rx()) / 2048 == pytest.approx(gain * LOOP_GAIN / 2, rel=0.02)


def test_three_channels_cannot_be_streamed(rig_of):
    with rig_of("fmcomms5").pyadi() as sdr:
        sdr.rx_enabled_channels = sdr.tx_enabled_channels = [0, 1, 2]
        with pytest.raises(OSError, match="Invalid argument"):
            sdr.rx()
        with pytest.raises(OSError, match="Invalid argument"):
            sdr.tx([tone()] * 3)


def test_a_stock_pluto_clamps_a_bandwidth_that_it_advertises(rig_of):
    rig = rig_of(chip="ad9363")
    adi.Pluto(rig.uri).rx_rf_bandwidth = 30_000_000
    assert rig.read("voltage0", "rf_bandwidth") == "20000000"
    assert rig.read("voltage0", "rf_bandwidth_available") == "[200000 1 56000000]"


def test_the_advertised_rates_depend_on_the_filter(rig):
    assert rig.read("voltage0", "sampling_frequency_available") == "[2083333 1 61440000]"
    with rig.pyadi():
        assert rig.read("voltage0", "sampling_frequency_available") == "[520833 1 30720000]"


def test_pyadi_can_print_the_radio(rig):
    with rig.pyadi() as sdr:
        assert "5530.0" in repr(sdr)


def test_a_second_buffer_is_busy(rig):
    with rig.pyadi() as first, rig.pyadi() as second:
        first.rx()
        with pytest.raises(OSError, match="busy"):
            second.rx()


def test_the_second_chip_is_skewed_until_synchronised(rig_of):
    rig = rig_of("fmcomms5", rx=4, effects={"random_phase": False, "random_delay": False})
    with rig.pyadi() as sdr:
        sdr.rx_lo_chip_b = sdr.tx_lo_chip_b = int(FREQUENCY_HZ)
        for chain in ("chan0", "chan1", "chip_b_chan0", "chip_b_chan1"):
            setattr(sdr, f"gain_control_mode_{chain}", "manual")
            setattr(sdr, f"rx_hardwaregain_{chain}", 30)
        sdr.tx_cyclic_buffer = True
        sdr.tx([np.eye(1024)[100] * 2**14] * 4)
        assert np.abs(sdr.rx()).argmax(axis=1).tolist() == [100, 100, 98, 98]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("ZPRINT", errno.EINVAL),
        ("BINARY", errno.EINVAL),
        ("READ iio:device0", errno.EINVAL),
        ("READ iio:device9 ensm_mode", errno.ENODEV),
        ("READ iio:device0 INPUT voltage0 colour", errno.ENOENT),
        ("WRITE iio:device0 tx_path_rates 2\r\n1", errno.EACCES),
        ("OPEN iio:device0 16 00000003", errno.EINVAL),
        ("OPEN iio:device2 many 00000003", errno.EINVAL),
        ("OPEN iio:device2 999999999 00000003", errno.ENOMEM),
        ("READBUF iio:device2 64", errno.EBADF),
        ("CLOSE iio:device1", errno.EBADF),
    ],
)
def test_a_wrong_command_gets_an_errno_and_the_connection_lives(rig, line, code):
    address = ("127.0.0.1", rig.emulator.server.port)
    with socket.create_connection(address, timeout=30) as peer, peer.makefile("rb") as replies:
        peer.sendall(f"\r\n{line}\r\nTIMEOUT 2500\r\nEXIT\r\n".encode())
        assert replies.read() == f"-{code}\n0\n".encode()


def test_a_stock_pluto_advertises_its_narrow_range(rig_of):
    rig = rig_of(chip="ad9363")
    assert rig.read("RX_LO", "frequency_available", True) == "[325000000 1 3800000000]"
    assert iio.Context(rig.uri).attrs["ad9361-phy,model"] == "ad9363"


def test_a_board_cannot_serve_more_channels_than_it_has(rig_of):
    with pytest.raises(InputError, match="pluto has 1 of each"):
        rig_of(tx=2)
