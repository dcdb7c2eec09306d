"""Emulated USRPs, reached through the real `uhd` module and libuhd."""

from contextlib import contextmanager

import numpy as np

from hil.bench import Bench
from hil.emulate import Emulation
from tests.doctor.rig import PAIR

QUIET = {
    "simulation.surface.coupling_norm": 0,
    "simulation.radio.lost_fraction": 0,
    "emulation.sdr.driver": "usrp",
}
BENCH = PAIR.changed(QUIET)
TWO = {
    "radios.sdr.rx": 0,
    "radios.ear": {"driver": "sim", "tx": 0, "rx": 2},
    "antennas.reference_channel": True,
    "emulation.sdr.buffer_s": 0.25,  # so that a loaded computer keeps up
    "emulation.ear.driver": "usrp",
}


def waveform(channels, count=1024):
    """Noise-like samples `[channels, count]` within the radios' filters."""
    phases = np.random.default_rng(0).random((channels, count))
    spectrum = np.exp(2j * np.pi * phases) * (np.abs(np.fft.fftfreq(count)) < 0.3)
    return 0.2 * np.fft.ifft(spectrum, norm="ortho")


@contextmanager
def striking(emulator, **faults):
    """The emulator with these faults, their chances counted from now."""
    before = emulator.faults.settings
    emulator.faults._chances.clear()
    emulator.faults.struck.clear()
    emulator.faults.settings = before.model_copy(update=faults)
    try:
        yield emulator.faults.struck
    finally:
        emulator.faults.settings = before


def gains_db(emulator):
    """The transmit gain of each chain, as UHD counts it."""
    return [emulator.usrp.gain_db("tx", channel) for channel in range(emulator._channels)]


@contextmanager
def unopened(changes=None, **keys):
    """The driver of `sdr` with these keys, and its emulator."""
    with Emulation(BENCH, changes) as emulation:
        bench = Bench(emulation.document, {f"radios.sdr.{key}": keys[key] for key in keys})
        try:
            yield bench.devices["sdr"], emulation.emulators["sdr"]
        finally:
            bench.devices["sdr"].close()
