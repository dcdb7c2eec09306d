"""However a run ends, the transmitter ends silent."""

import gc
import signal
import subprocess
import sys

import iio
import numpy as np
import pytest

from hil.common.errors import DeviceError, InputError
from hil.emulate import Emulation
from tests.radios.rig import LOOP_GAIN, eventually, level, tone

BUSY_BENCH = """
import signal, sys
from hil.bench import Bench
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
with Bench(sys.argv[1]) as bench:
    bench.transmitter.transmit([[0.5] * 64])
    print(flush=True)
    while True:
        bench.receiver.capture(256)
"""
NEVER_CLOSED = """
import sys
from hil.drivers.contracts import Context
from hil.drivers.radios.adi import Pluto
radio = Pluto("sdr", Pluto.Settings(uri=sys.argv[1], tx_gain_db=-10), Context(2.4e9))
radio.cycle = radio
radio.open()
radio.transmit([[0.5] * 64])
radio.capture(64)
"""


@pytest.mark.parametrize(("driver", "last"), [("pluto", 0), ("ad9361", 1), ("fmcomms5", 3)])
def test_opening_silences_a_leftover_tone_for_good(rig_of, driver, last):
    rig = rig_of(driver)
    with rig.pyadi() as sdr:
        sdr.dds_single_tone(100_000, 0.9, last)
    assert rig.device.radiating
    with rig.opened() as radio:
        assert not rig.device.radiating
        radio.transmit([tone()] * rig.tx)
        assert rig.device.radiating
        radio.mute()  # the closing buffer hands the DACs back to the tone generators
        assert not rig.device.radiating
        radio.transmit([tone()] * rig.tx)
    rig.assert_off()
    radio.close()
    radio.mute()


@pytest.mark.parametrize(("test", "value"), [("bist_tone", "1 0 0 0"), ("bist_prbs", "1")])
def test_opening_ends_a_leftover_self_test(rig, test, value):
    with rig.pyadi() as sdr:
        sdr._ctrl.debug_attrs[test].value = value
    assert rig.device.radiating
    with rig.opened() as radio:
        assert not rig.device.radiating
        radio.transmit([tone()])
        assert level(radio.capture(256).samples) == pytest.approx([LOOP_GAIN / 2], rel=0.01)


def test_a_receiver_needs_no_transmit_gain_and_is_muted(rig_of):
    rig = rig_of(tx=0)
    assert "tx_gain_db" not in rig.table
    with rig.pyadi() as sdr:
        sdr.dds_single_tone(100_000, 0.9)
    assert rig.device.radiating
    with rig.opened() as radio:
        assert radio.capture(64).samples.shape == (1, 64)
        with pytest.raises(InputError):
            radio.transmit([tone()])
        rig.assert_off()


def test_the_gain_never_passes_the_file_and_spare_channels_stay_down(rig_of):
    rig = rig_of("ad9361", tx=1)
    with rig.opened(tx_gain_db=-20.1) as radio:
        assert rig.read("voltage0", "hardwaregain", True) == "-89.750000 dB"
        radio.transmit([tone()])
        assert [float(gain) for gain in rig.board.chips[0].tx_gain_db] == [-20.25, -89.75]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda radio: radio.transmit([tone(level=1.5)]),
        lambda radio: radio.transmit([[np.nan] * 4]),
        lambda radio: radio.transmit(tone()),
        lambda radio: radio.capture(0),
        lambda radio: radio.capture(10**9),
        lambda radio: radio.tune(7e9),
    ],
)
def test_a_wrong_call_mutes_and_leaves_the_radio_usable(rig, mistake):
    with rig.opened() as radio:
        radio.transmit([tone()])
        with pytest.raises(InputError):
            mistake(radio)
        assert not rig.device.radiating
        radio.transmit([tone()])
        assert level(radio.capture(256).samples) == pytest.approx([LOOP_GAIN / 2], rel=0.01)


def test_a_failed_read_closes_every_buffer(rig, mocker):
    mocker.patch.object(rig.board, "pull", side_effect=OSError(110, "timed out"))
    with rig.opened(retries=1) as radio:
        radio.transmit([tone()])
        with pytest.raises(DeviceError, match=r"sdr: cannot capture.*stopped answering") as caught:
            radio.capture(256)
        rig.assert_off()  # while the traceback is still alive
        assert "unplug" not in str(caught.value)


def test_a_dropped_connection_is_muted_over_a_new_one(rig):
    with rig.opened(retries=0) as radio:
        radio.transmit([tone()])
        rig.emulator.server.drop_clients()
        with pytest.raises(DeviceError, match="stopped answering"):
            radio.capture(256)
        eventually(lambda: rig.board.tx is None)
        rig.assert_off()
        radio.open()
        assert radio.capture(16).samples.shape == (1, 16)


def test_a_silent_radio_meets_a_deadline(rig):
    with rig.opened(timeout_s=1, retries=0) as radio:
        rig.emulator.faults.inject("drop")
        with pytest.raises(DeviceError, match="stopped answering"):
            radio.tune(2.4e9)
    rig.assert_off()


def test_a_radio_that_cannot_be_muted_says_so(rig):
    radio = rig.radio(retries=1)
    radio.open()
    radio.transmit([tone()])
    rig.emulator.stop()
    with pytest.raises(DeviceError, match="may still be transmitting"):
        radio.close()
    radio.close()


def test_another_program_on_the_radio_is_named(rig):
    with rig.pyadi() as sdr, rig.opened(retries=1) as radio:
        sdr.rx()
        with pytest.raises(DeviceError, match="another program"):
            radio.capture(16)


@pytest.mark.parametrize("call", ["_create_buffer", "_buffer_destroy"])
def test_ctrl_c_inside_libiio_is_neither_lost_nor_leaks_a_buffer(rig, mocker, call):
    real = getattr(iio, call)

    def interrupted(*arguments):
        result = real(*arguments)
        mocker.stopall()
        signal.raise_signal(signal.SIGINT)
        return result

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with rig.opened() as radio:
        radio.transmit([tone()])
        mocker.patch.object(iio, call, interrupted)
        with pytest.raises(KeyboardInterrupt):
            radio.capture(256)
        signal.signal(signal.SIGINT, before)
        assert not rig.device.radiating
        assert radio.capture(256).samples.shape == (1, 256)


def test_a_forgotten_radio_is_shut_down_when_collected(rig):
    radio = rig.radio()
    radio.cycle = radio
    radio.open()
    radio.transmit([tone()])
    del radio
    gc.collect()
    rig.assert_off()


def test_a_radio_left_open_is_shut_down_at_exit_without_a_crash(rig):
    done = subprocess.run(
        [sys.executable, "-c", NEVER_CLOSED, rig.uri], capture_output=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, b"")
    rig.assert_off()


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 128 + signal.SIGTERM)]
)
def test_a_signal_ends_a_bench_through_a_full_shutdown(tmp_path, number, status):
    with Emulation("sim-ris", {"emulation.ris.driver": "template"}) as emulation:
        command = [sys.executable, "-c", BUSY_BENCH, emulation.write(tmp_path / "bench.toml")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
            try:
                run.stdout.readline()
                assert emulation.radiating
                run.send_signal(number)
                _, errors = run.communicate(timeout=60)
            finally:
                run.kill()
        assert run.returncode == status
        assert b"Exception ignored" not in errors
        assert not emulation.radiating
        # A process that merely died would have left both of these as they were.
        chip = emulation.emulators["sdr"].board.chips[0]
        assert (float(chip.tx_gain_db[0]), chip.sending) == (-89.75, False)
