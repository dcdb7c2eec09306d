"""Waveguides behind an absorbing last layer, each of which sums its cells into one port."""

import numpy as np

from hil.common.geometry import Antennas, SurfaceSpec
from hil.common.units import SPEED_OF_LIGHT_M_S


class Guides:
    """The hop from the last layer of `spec` to the ports, which truly stand at `ports_m`.

    It is closed, so nothing in the room reaches it or ages it.
    """

    def __init__(
        self, spec: SurfaceSpec, antennas: Antennas, ports_m: np.ndarray, frequency_hz: float
    ) -> None:
        assert antennas.waveguides
        guides, self._frequency_hz = antennas.waveguides, frequency_hz
        port = guides.ports(spec, antennas.rx_m)
        length_m = np.linalg.norm(
            (ports_m[port] - spec.positions_m()[-1]) @ spec.axes()[1:].T, axis=1
        )
        self._delay_s = guides.index * length_m / SPEED_OF_LIGHT_M_S
        self._gain = np.zeros((len(ports_m), spec.cells))
        # A passive combiner gives each of its n inputs 1/n of the output's power.
        power = 10 ** (-guides.loss_db_per_m * length_m / 10) / np.bincount(port)[port]
        self._gain[port, np.arange(spec.cells)] = np.sqrt(power)
        self.max_delay_s = float(self._delay_s.max())

    def response(self, offsets_hz: np.ndarray, age_s: float, moved: bool) -> np.ndarray:
        """Complex `[f, ports, cells]` at `offsets_hz` from the carrier."""
        cycles = np.outer(self._frequency_hz + offsets_hz, self._delay_s)
        return self._gain * np.exp(-2j * np.pi * cycles)[:, None]
