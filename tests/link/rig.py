"""Rooms whose response is known, and faults to inject into captures."""

import numpy as np

from hil.common.seeds import complex_normal
from hil.link.session import open_link
from tests.simulation.rig import RATE_HZ

LOSS = 10 ** (-45 / 20)
GAIN = 10 ** (27 / 20)  # of the simulated radio, from full scale to full scale


def echoing(seed, rx=1, tx=1, spread_s=80e-9):
    """A room of three rays between each pair of ports, each of which every cell moves."""
    rng = np.random.default_rng(seed)
    weights = (
        complex_normal(rng, 3, rx, tx, 16) * LOSS / 4 * np.reshape([0.85, 0.45, 0.25], (3, 1, 1, 1))
    )
    delays_s = np.sort(rng.uniform(0, spread_s, 3))

    def room(codes, offsets_hz):
        rays = weights @ 1j ** codes["ris"].ravel()
        return np.tensordot(np.exp(-2j * np.pi * np.outer(offsets_hz, delays_s)), rays, 1)

    return room


def delayed(room, samples):
    """`room` behind cables whose delays are `samples` `[rx, tx]`."""

    def longer(codes, offsets_hz):
        cycles = offsets_hz[:, None, None] / RATE_HZ * samples
        return room(codes, offsets_hz) * np.exp(-2j * np.pi * cycles)

    return longer


def ports(rx, tx):
    return {"radios.sdr.rx": rx, "radios.sdr.tx": tx}


def two_devices(cabled):
    radios = {"out": {"driver": "sim", "rx": 0}, "in": {"driver": "sim", "tx": 0, "rx": 1 + cabled}}
    return {"radios": radios, "antennas.reference_channel": cabled}


def states(count, seed=0):
    codes = np.random.default_rng(seed).integers(4, size=(count, 1, 4, 4), dtype=np.uint8)
    return [{"ris": state} for state in codes]


def batch(states):
    return {"ris": np.array([state["ris"] for state in states])}


def qpsk(bench, uses):
    shape = uses, bench.layout.tones, bench.layout.tx
    return 1j ** np.random.default_rng(1).integers(4, size=shape) / np.sqrt(shape[2])


def locked(bench):
    bench.write(states(1)[0])
    link = open_link(bench, "radio")
    link.acquire()
    return link


def spoil(bench, fault, times=np.inf):
    """Pass the next `times` captures through `fault`."""
    capture, left = bench.receiver.capture, [times]

    def spoiled(count):
        left[0] -= 1
        return fault(capture(count)) if left[0] >= 0 else capture(count)

    bench.receiver.capture = spoiled


def fitted(true, measured, axis=0):
    """`true` with the best gain that is constant along `axis`."""
    along = {"axis": axis, "keepdims": True}
    return true * np.sum(true.conj() * measured, **along) / np.sum(np.abs(true) ** 2, **along)
