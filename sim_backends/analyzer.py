"""The simulated network analyzer."""

import numpy as np

from hil.common.seeds import complex_normal
from hil.drivers.contracts import Context
from hil.drivers.specs import AnalyzerSpec
from hil.sim_backends.world import SimDevice


class SimAnalyzer(SimDevice):
    """Reads the room through cables of its own."""

    Settings = AnalyzerSpec

    def __init__(self, name: str, settings: AnalyzerSpec, context: Context) -> None:
        super().__init__(name, context)
        self.spec = settings
        self.radiating = False
        self._effects = self.world.effects.analyzer
        self._noise = self.world.fresh(name, "noise")
        rng = self.world.fixed(name, "cables")

        def by_pair(draws: np.ndarray) -> np.ndarray:
            return draws[: settings.rx, None] + draws[settings.rx :]

        ports = settings.rx + settings.tx
        self._gain = 10 ** (by_pair(rng.normal(0, self._effects.cable_gain_db, ports)) / 20)
        self._delay_s = by_pair(rng.uniform(0, self._effects.cable_delay_s, ports))

    def close(self) -> None:
        self.mute()
        super().close()

    def mute(self) -> None:
        self.radiating = False

    def sweep(self, frequencies_hz: np.ndarray) -> np.ndarray:
        self._require_open()
        self.radiating = True
        frequencies_hz = np.asarray(frequencies_hz, dtype=float)
        offsets_hz = frequencies_hz - self.world.context.frequency_hz
        sent_mw = 10 ** (self._effects.power_dbm / 10)
        settled, transient = self.world.response(offsets_hz, self.spec.rx, self.spec.tx, sent_mw)
        self.world.spend(self._effects.sweep_s)
        cables = self._gain * np.exp(-2j * np.pi * frequencies_hz[:, None, None] * self._delay_s)
        noise = self.floor(frequencies_hz)
        return cables * (settled if transient is None else settled + transient) + noise

    def floor(self, frequencies_hz: np.ndarray) -> np.ndarray:
        """What the receivers read with the source off, `[f, rx, tx]`."""
        shape = len(frequencies_hz), self.spec.rx, self.spec.tx
        return complex_normal(self._noise, *shape) * 10 ** (self._effects.noise_db / 20)
