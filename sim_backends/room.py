"""A room: antennas, surfaces and the paths between them."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from hil.common.cells import read_cell_table
from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.routes import routes_of
from hil.common.seeds import stream
from hil.common.units import SPEED_OF_LIGHT_M_S
from hil.drivers.contracts import Context
from hil.sim_backends.effects import Effects
from hil.sim_backends.metasurface import Metasurface
from hil.sim_backends.paths import Hop


class PhysicalRoom:
    """The true response: a direct path plus each route over its surfaces."""

    def __init__(
        self, specs: Mapping[str, SurfaceSpec], effects: Effects, context: Context
    ) -> None:
        antennas, seed, frequency_hz = context.antennas, effects.seed, context.frequency_hz
        rng = stream(seed, "antennas")
        tx_m, rx_m = (
            np.array(nominal) + rng.normal(0, effects.room.position_error_m, (len(nominal), 3))
            for nominal in (antennas.tx_m, antennas.rx_m)
        )
        gain = 10 ** (antennas.gain_dbi / 10)

        def hop(sources_m: np.ndarray, sinks_m: np.ndarray, level: np.ndarray, key: str) -> Hop:
            if np.linalg.norm(sinks_m[:, None] - sources_m, axis=-1).min() < 1e-3:
                raise InputError(f"antennas: the two ends of the {key} path stand at one place")
            return Hop(sources_m, sinks_m, level, frequency_hz, effects.room, seed, key)

        friis = gain * SPEED_OF_LIGHT_M_S / frequency_hz / (4 * np.pi)
        blocked = np.array(friis * 10 ** (-effects.room.direct_loss_db / 20))
        self._direct = hop(tx_m, rx_m, blocked, "direct")
        self.surfaces: dict[str, Metasurface] = {}
        for name, spec in specs.items():
            table = true_table(spec, effects, context)
            self.surfaces[name] = Metasurface(
                spec, table, frequency_hz, effects.surface, seed, name
            )
        # The hop into each surface of a route, then the one to the receiver.
        self._routes: dict[tuple[str, ...], list[Hop]] = {}
        for names in routes_of(antennas, specs):
            first, last = names[0], names[-1]
            first_m = self.surfaces[first].positions_m[0]
            hops = [hop(tx_m, first_m, _aperture(specs[first], first_m, tx_m, gain), f"tx-{first}")]
            for before, after in pairwise(names):
                from_m = self.surfaces[before].positions_m[-1]
                to_m = self.surfaces[after].positions_m[0]
                # A cell of area A radiates with the gain 4 pi A / wavelength^2.
                level = _aperture(specs[after], to_m, from_m, 1.0) * (
                    _aperture(specs[before], from_m, to_m, 1.0).T
                    * (4 * np.pi * frequency_hz / SPEED_OF_LIGHT_M_S)
                )
                hops.append(hop(from_m, to_m, level, f"{before} to {after}"))
            last_m = self.surfaces[last].positions_m[-1]
            level = _aperture(specs[last], last_m, rx_m, gain).T
            self._routes[names] = [*hops, hop(last_m, rx_m, level, f"{last}-rx")]

    @property
    def max_delay_s(self) -> float:
        """The latest arrival over any route."""
        routes = [sum(hop.max_delay_s for hop in hops) for hops in self._routes.values()]
        return max([self._direct.max_delay_s, *routes])

    def response(
        self,
        codes: Mapping[str, np.ndarray],
        offsets_hz: np.ndarray,
        age_s: float = 0.0,
        moved: bool = False,
    ) -> np.ndarray:
        """Complex `[f, rx, tx]` between the antenna ports."""
        total = self._direct.response(offsets_hz, age_s, moved)
        for names, (into, *between, out) in self._routes.items():
            field = into.response(offsets_hz, age_s, moved)
            for name, onward in zip(names, [*between, None], strict=True):
                field = self.surfaces[name].scatter(codes[name], field, offsets_hz)
                if onward:
                    field = onward.carry(field, offsets_hz, age_s, moved)
            total = total + out.response(offsets_hz, age_s, moved) @ field
        return total


def true_table(spec: SurfaceSpec, effects: Effects, context: Context) -> np.ndarray:
    """What a faultless cell of this surface really does for each code `[levels]`."""
    if effects.surface.true_cell_table is None:
        return np.array(spec.table)
    table = read_cell_table(context.folder / effects.surface.true_cell_table)
    if len(table) > spec.levels:
        raise InputError(f"true_cell_table has {len(table)} rows for {spec.levels} codes")
    # Like a converter at its limit, codes past the table's end repeat its last row.
    return np.array(table)[np.minimum(np.arange(spec.levels), len(table) - 1)]


def _aperture(
    spec: SurfaceSpec, cells_m: np.ndarray, antennas_m: np.ndarray, gain: float
) -> np.ndarray:
    """The amplitude `[cells, antennas]` that each cell's projected area intercepts at 1 m."""
    step_m = antennas_m - cells_m[:, None]
    cosine = np.abs(step_m @ spec.axes()[0]) / np.linalg.norm(step_m, axis=-1).clip(1e-9)
    return np.sqrt(gain * math.prod(spec.pitch_m) * cosine / (4 * np.pi))
