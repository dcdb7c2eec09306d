"""A small bench with a meter, in a room whose response is known in closed form."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hil.bench import Bench
from hil.config import Document
from hil.emulate import Emulation

CARRIER_HZ = 5.5e9
SMALL = Document(
    {
        "bench": {"frequency_hz": CARRIER_HZ},
        "antennas": {"tx_m": [[0.5, -0.4, 0.0]], "rx_m": [[0.7, 0.4, 0.1]], "gain_dbi": 6},
        "surfaces": {"ris": {"driver": "sim", "rows": 4, "cols": 4, "bits": 1}},
        "sources": {"tone": {"driver": "sim", "power_dbm": -10}},
        "meters": {"ear": {"driver": "sim"}},
    },
    "small",
    Path(),
)
FOREIGN = {"sources": {}}
QUIET = {"simulation.meter": {"noise_db": 0, "floor_dbm": -200}}
GAINS = 1e-3 * np.exp(2j * np.pi * np.random.default_rng(0).random(16))


def room(codes, offsets_hz):
    return np.full((len(offsets_hz), 1, 1), (1 - 2.0 * codes["ris"].ravel()) @ GAINS)


def true_dbm(codes):
    """-10 dBm through `room`."""
    return -10 + 20 * np.log10(np.abs((1 - 2.0 * codes.reshape(-1, 16)) @ GAINS))


def patterns(count):
    return np.random.default_rng(1).integers(2, size=(count, 1, 4, 4), dtype=np.uint8)


def known_bench(changes=None):
    return Bench(SMALL, QUIET | (changes or {}), opening="test", room=room)


class Served:
    """An emulation in which `feed` sets the level that the meter gets from a -10 dBm tone."""

    def __init__(self, emulation):
        self.emulation, self.emulators = emulation, emulation.emulators
        self.feed(-50.0)

    def feed(self, level_dbm):
        gain = np.full((1, 1, 1), 10 ** ((level_dbm + 10) / 20))
        self.emulation.world.response = lambda *_: (gain, None)

    def driver(self, place, **keys):
        changes = {f"{place}.{key}": value for key, value in keys.items()}
        return Bench(self.emulation.document, changes).devices[place.partition(".")[2]]

    @contextmanager
    def opened(self, place, **keys):
        driver = self.driver(place, **keys)
        try:
            driver.open()
            yield driver
        finally:
            driver.close()


@contextmanager
def served(changes=None, **emulators):
    tables = {f"emulation.{name}": keys for name, keys in emulators.items()}
    with Emulation(SMALL, QUIET | (changes or {}) | tables) as emulation:
        yield Served(emulation)
