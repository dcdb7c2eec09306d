"""A room whose response is known in closed form, and instruments that are emulated in it."""

import socket
import threading
from contextlib import contextmanager

import numpy as np

from hil.common.settings import parse
from hil.drivers import registry
from hil.drivers.contracts import Context, WallClock
from hil.sim_backends.emulators.switch import SwitchEmulator
from hil.sim_backends.emulators.vna import VnaEmulator
from hil.sim_backends.world import World

CARRIER_HZ = 5.53e9
TONES_HZ = CARRIER_HZ + np.linspace(-1e6, 1e6, 5)
DIALECTS = ["pna", "znb", "zva", "cmt", "librevna"]
IDEAL = {"cable_gain_db": 0, "cable_delay_s": 0, "noise_db": -200, "sweep_s": 0.002}


class Room:
    """Each pair of antennas has its own gain and delay, and `gain` scales them all."""

    def __init__(self, rx=1, tx=1):
        self.gain = 1.0
        self._pairs = 1 + np.arange(rx * tx).reshape(rx, tx)

    def __call__(self, codes, offsets_hz):
        delay = np.exp(-2j * np.pi * offsets_hz[:, None, None] * 30e-9 * self._pairs)
        return self.gain * (0.01 + 0.02j) * self._pairs * delay

    def at(self, frequencies_hz):
        return self({}, np.asarray(frequencies_hz) - CARRIER_HZ)


def build(kind, table, context=None):
    return registry.build(kind, kind, table, context or Context(CARRIER_HZ), "bench.toml", kind)


class Rig:
    """One emulator, its simulated device, and the drivers that were opened on it."""

    def __init__(self, kind, spec, settings):
        self.kind, self.room = kind, Room(spec.get("rx", 1), spec.get("tx", 1))
        context = Context(CARRIER_HZ, room=self.room)
        effects = parse(World.Settings, {"analyzer": IDEAL}, "test")
        self.world = World("test", effects, context, WallClock())
        context = Context(CARRIER_HZ, room=self.room, simulation=self.world)
        self.device = build(kind, {"driver": "sim", **spec}, context)
        self.device.open()
        emulator, driver = (VnaEmulator, "vna") if kind == "analyzer" else (SwitchEmulator, "visa")
        settings = parse(emulator.Settings, settings, "test")
        self.emulator = emulator(driver, self.device, settings, threading.RLock())
        self.table = self.emulator.start()
        self.drivers = []

    def connect(self, **keys):
        self.drivers.append(build(self.kind, self.table | {"retries": 1} | keys))
        self.drivers[-1].open()
        return self.drivers[-1]

    def close(self):
        try:
            for driver in self.drivers:
                driver.close()
        finally:
            self.emulator.stop()


@contextmanager
def refused_resource():
    """A loopback port that this test holds and nothing listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"TCPIP::127.0.0.1::{held.getsockname()[1]}::SOCKET"
