"""What the fault runs compare with: the simulated room and transmitters, with no driver between."""

import time

import numpy as np

from benchmarks.fault_rigs import TOUR_DEG
from hil.bench import Bench
from hil.common.seeds import stream
from hil.emulate import Emulation

PROBES = 24
TOLERANCE = 0.2  # of the distance between the two nearest patterns
_CANDIDATES = 200


class Judge:
    """`codes` lie far from each other, from a reset board's pattern and from a null."""

    def __init__(self, emulation: Emulation, seed: int) -> None:
        self._emulation = emulation
        bench = Bench(emulation.document)
        self._tones_hz, self._power_only = np.array(bench.layout.tones_hz), bool(bench.meter)
        self._angles = {
            (p.spec.moves, p.spec.axis): TOUR_DEG[-1] for p in bench.positioners.values()
        }
        radio = emulation.world.transmitter
        self._leakage = 0 if radio is None else radio._leakage
        spec = emulation.devices["ris"].spec
        codes = stream(seed, "patterns").integers(spec.levels, size=(_CANDIDATES, *spec.shape))
        codes[0] = 0
        truth, chosen = self._truth(codes, 0.0), []
        nearest = np.minimum(*(np.linalg.norm(truth - at, axis=1) for at in (truth[0], 0)))
        for _ in range(PROBES):
            chosen.append(index := int(nearest.argmax()))
            self._spacing = float(nearest[index])
            nearest = np.minimum(nearest, np.linalg.norm(truth - truth[index], axis=1))
        self.codes = codes[chosen]

    def worst_error(self, codes: np.ndarray, response: np.ndarray, age_s: float) -> float:
        """The largest distance from the room at `age_s`, over that between the nearest patterns.

        One fixed gain for each tone and port is taken out first.
        """
        truth, measured = self._truth(codes, age_s), response.reshape(len(codes), -1)
        ratios = measured / truth
        gains = np.median(ratios.real, axis=0) + 1j * np.median(ratios.imag, axis=0)
        return float(np.linalg.norm(measured / gains - truth, axis=1).max()) / self._spacing

    def radiating(self, oscillators: bool = False) -> bool:
        """Whether a transmitter that is not dead is on the air, or has its oscillator on."""
        for name, device in self._emulation.devices.items():
            emulator = self._emulation.emulators[name]
            if not hasattr(device, "radiating") or emulator.faults.struck["die"]:
                continue
            chips = emulator.board.chips if oscillators and hasattr(emulator, "board") else []
            if device.radiating or any(chip.sending for chip in chips):
                return True
        return False

    def left_on(self, oscillators: bool, within_s: float) -> bool:
        """Whether it stays so for `within_s`, in which a node may still mute it."""
        deadline_s = time.monotonic() + within_s
        while (on := self.radiating(oscillators)) and time.monotonic() < deadline_s:
            time.sleep(0.02)
        return on

    def _truth(self, codes: np.ndarray, age_s: float) -> np.ndarray:
        """The response `[n, values]` between the ports, with any table where it should be."""
        world = self._emulation.world
        room = world.room
        if self._angles:
            room.place(self._angles)
        responses = [room.response({"ris": one}, self._tones_hz, age_s) for one in codes]
        if self._angles:
            room.place(world.angles)
        truth = (np.array(responses) + self._leakage).reshape(len(codes), -1)
        return np.abs(truth) if self._power_only else truth
