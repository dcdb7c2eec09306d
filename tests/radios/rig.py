"""An emulated radio in a room whose response the test sets."""

import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import adi
import iio
import numpy as np

from hil.drivers import registry
from hil.drivers.contracts import Context, WallClock
from hil.sim_backends.effects import Effects
from hil.sim_backends.emulators.iiod import IiodEmulator
from hil.sim_backends.emulators.iiod.models import MODELS
from hil.sim_backends.radio import SimRadio
from hil.sim_backends.world import World

FREQUENCY_HZ = 5.53e9
RATE_HZ = 4_000_000
PATH = 0.01
# Full scale is 7 dBm out and 0 dBm in, and the gains are -10 and 30 dB.
LOOP_GAIN = PATH * 10 ** ((7 - 10 + 30) / 20)
QUIET = {
    "carrier_offset_hz": 0,
    "phase_noise_deg": 0,
    "phase_walk_deg": 0,
    "chain_gain_db": 0,
    "dc_offset_dbfs": -200,
    "iq_gain_db": 0,
    "iq_phase_deg": 0,
    "leakage_db": -200,
    "lost_fraction": 0,
}


class Rig:
    """Each transmit channel reaches the receive channel of its own number, with gain `path`."""

    def __init__(self, driver, tx=None, rx=None, effects=None, **settings):
        self.path = PATH
        channels = MODELS[settings.get("board", driver)].channels
        self.tx, self.rx = (channels if n is None else n for n in (tx, rx))
        context = Context(FREQUENCY_HZ, room=self._room)
        world = World("rig", Effects(radio=QUIET | (effects or {})), context, WallClock())
        keys = SimRadio.Settings(tx=self.tx, rx=self.rx)
        self.device = SimRadio("sdr", keys, replace(context, simulation=world))
        self.device.open()
        self.emulator = IiodEmulator(
            driver, self.device, IiodEmulator.Settings(**settings), threading.Lock()
        )
        self.table = self.emulator.start()
        self.uri, self.board = self.table["uri"], self.emulator.board

    def _room(self, codes, offsets_hz):
        return np.tile(self.path * np.eye(self.rx, self.tx, dtype=complex), (len(offsets_hz), 1, 1))

    def radio(self, frequency_hz=FREQUENCY_HZ, clock=None, **keys):
        """The real driver, not yet open."""
        context = Context(frequency_hz, clock=clock or WallClock())
        return registry.build("radio", "sdr", self.table | keys, context, "bench", "radios.sdr")

    @contextmanager
    def opened(self, **keys):
        radio = self.radio(**keys)
        radio.open()
        try:
            yield radio
        finally:
            radio.close()

    @contextmanager
    def pyadi(self):
        """Bare pyadi-iio, tuned and otherwise as the board powers up."""
        kind = {"pluto": adi.Pluto, "ad9361": adi.ad9361, "fmcomms5": adi.FMComms5}
        sdr = kind[self.table["driver"]](self.uri)
        sdr.sample_rate = RATE_HZ
        sdr.rx_lo = sdr.tx_lo = int(FREQUENCY_HZ)
        try:
            yield sdr
        finally:
            sdr.tx_destroy_buffer()
            sdr.rx_destroy_buffer()

    def read(self, channel, attribute, output=False, device="ad9361-phy"):
        """An attribute, over a connection of its own."""
        found = iio.Context(self.uri).find_device(device).find_channel(channel, output)
        return found.attrs[attribute].value

    def assert_off(self):
        """Silent, and in the state where nothing that a later client does by accident radiates."""
        assert not self.device.radiating
        assert self.board.tx is None
        assert self.board.rx is None
        for chip in self.board.chips:
            assert [float(gain) for gain in chip.tx_gain_db] == [-89.75] * len(chip.tx_gain_db)
            assert not chip.sending


def tone(cycles=16, count=256, level=0.5):
    return level * np.exp(2j * np.pi * cycles * np.arange(count) / count)


def level(samples):
    return np.sqrt(np.mean(np.abs(samples) ** 2, axis=-1))


def strongest_bin(samples):
    return np.abs(np.fft.fft(samples)).argmax(axis=-1)


def eventually(condition):
    deadline_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.005)
