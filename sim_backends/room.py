"""A room: antennas, surfaces and the paths between them."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from hil.common.cells import read_cells
from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.measured_cells import MeasuredCells
from hil.common.routes import routes_of
from hil.common.seeds import stream
from hil.common.units import SPEED_OF_LIGHT_M_S
from hil.drivers.contracts import Context
from hil.sim_backends.activation import Drive
from hil.sim_backends.effects import Effects
from hil.sim_backends.metasurface import Metasurface
from hil.sim_backends.paths import Hop
from hil.sim_backends.poses import Angles, Pose
from hil.sim_backends.waveguides import Guides


class PhysicalRoom:
    """The true response: a direct path plus each route over its surfaces."""

    def __init__(
        self,
        specs: Mapping[str, SurfaceSpec],
        effects: Effects,
        context: Context,
        cell_tables: Mapping[str, MeasuredCells] | None = None,
    ) -> None:
        antennas, seed, frequency_hz = context.antennas, effects.seed, context.frequency_hz
        self._specs, self._effects, self._context = specs, effects, context
        if effects.surface.activation and all(spec.layers == 1 for spec in specs.values()):
            raise InputError("simulation.surface.activation acts between the layers of a stack")
        rng = stream(seed, "antennas")
        self._tx_m, self._rx_m = (
            np.array(nominal) + rng.normal(0, effects.room.position_error_m, (len(nominal), 3))
            for nominal in (antennas.tx_m, antennas.rx_m)
        )
        self.surfaces: dict[str, Metasurface] = {}
        for name, spec in specs.items():
            cells = true_cells(spec, effects, context) or (cell_tables or {}).get(name)
            table = cells.at(frequency_hz) if cells else np.array(spec.table)
            self.surfaces[name] = Metasurface(
                spec, table, frequency_hz, effects.surface, seed, name, cells
            )
        self.place({})

    def place(self, angles: Angles) -> None:
        """Lay the paths for these positions. The room's scatterers stay where they are."""
        specs, effects = self._specs, self._effects
        antennas, frequency_hz = self._context.antennas, self._context.frequency_hz
        pose = Pose(next(iter(specs.values())), angles)
        tx_m = pose.antennas_m("transmitter", np.array(antennas.tx_m), self._tx_m)
        rx_m = pose.antennas_m("receiver", np.array(antennas.rx_m), self._rx_m)
        cells_m = {name: pose.cells_m(one.positions_m) for name, one in self.surfaces.items()}
        gain = 10 ** (antennas.gain_dbi / 10)

        def hop(sources_m: np.ndarray, sinks_m: np.ndarray, level: np.ndarray, key: str) -> Hop:
            if np.linalg.norm(sinks_m[:, None] - sources_m, axis=-1).min() < 1e-3:
                raise InputError(f"antennas: the two ends of the {key} path stand at one place")
            return Hop(sources_m, sinks_m, level, frequency_hz, effects.room, effects.seed, key)

        def aperture(name: str, layer: int, others_m: np.ndarray, gain: float) -> np.ndarray:
            """The amplitude `[cells, others]` that each cell's projected area intercepts at 1 m."""
            step_m = others_m - cells_m[name][layer][:, None]
            distance_m = np.linalg.norm(step_m, axis=-1).clip(1e-9)
            cosine = np.abs(step_m @ pose.normal(specs[name])) / distance_m
            return np.sqrt(gain * math.prod(specs[name].pitch_m) * cosine / (4 * np.pi))

        # The hop into each surface of a route, then the one to the receiver.
        routes: dict[tuple[str, ...], tuple[list[Hop], Hop | Guides]] = {}
        friis = gain * SPEED_OF_LIGHT_M_S / frequency_hz / (4 * np.pi)
        blocked = np.array(friis * 10 ** (-effects.room.direct_loss_db / 20))
        direct = hop(tx_m, rx_m, blocked * (antennas.waveguides is None), "direct")
        for names in routes_of(antennas, specs):
            first, last = names[0], names[-1]
            hops = [hop(tx_m, cells_m[first][0], aperture(first, 0, tx_m, gain), f"tx-{first}")]
            for before, after in pairwise(names):
                from_m, to_m = cells_m[before][-1], cells_m[after][0]
                # A cell of area A radiates with the gain 4 pi A / wavelength^2.
                level = aperture(after, 0, from_m, 1.0) * (
                    aperture(before, -1, to_m, 1.0).T
                    * (4 * np.pi * frequency_hz / SPEED_OF_LIGHT_M_S)
                )
                hops.append(hop(from_m, to_m, level, f"{before} to {after}"))
            if antennas.waveguides:
                routes[names] = hops, Guides(specs[last], antennas, self._rx_m, frequency_hz)
            else:
                level = aperture(last, -1, rx_m, gain).T
                routes[names] = hops, hop(cells_m[last][-1], rx_m, level, f"{last}-rx")
        self._direct, self._routes = direct, routes

    @property
    def max_delay_s(self) -> float:
        """The latest arrival over any route."""
        routes = [
            sum(hop.max_delay_s for hop in (*hops, out)) for hops, out in self._routes.values()
        ]
        return max([self._direct.max_delay_s, *routes])

    def response(
        self,
        codes: Mapping[str, np.ndarray],
        offsets_hz: np.ndarray,
        age_s: float = 0.0,
        moved: bool = False,
        drive: Drive = 0.0,
    ) -> np.ndarray:
        """Complex `[f, rx, tx]` between the antenna ports."""
        total = self._direct.response(offsets_hz, age_s, moved)
        for names, ((into, *between), out) in self._routes.items():
            field = into.response(offsets_hz, age_s, moved)
            for name, onward in zip(names, [*between, None], strict=True):
                field = self.surfaces[name].scatter(codes[name], field, offsets_hz, drive)
                if onward:
                    field = onward.carry(field, offsets_hz, age_s, moved)
            total = total + out.response(offsets_hz, age_s, moved) @ field
        return total


def true_cells(spec: SurfaceSpec, effects: Effects, context: Context) -> MeasuredCells | None:
    """What a faultless cell really does for each code, if the bench file is wrong about that."""
    if effects.surface.true_cell_table is None:
        return None
    cells = read_cells(context.folder / effects.surface.true_cell_table)
    cells.at(context.frequency_hz)  # refuses a carrier outside the table
    if spec.dac_words and cells.dac_words is not None:
        return cells.taken(np.array([abs(cells.dac_words - w).argmin() for w in spec.dac_words]))
    if len(cells) > spec.levels:
        raise InputError(f"true_cell_table has {len(cells)} rows for {spec.levels} codes")
    # Like a converter at its limit, codes past the table's end repeat its last row.
    return cells.taken(np.minimum(np.arange(spec.levels), len(cells) - 1))
