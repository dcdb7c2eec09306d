"""Which surfaces a wave meets one after another on its way between the antennas."""

from collections.abc import Collection, Mapping
from itertools import pairwise

from hil.common.errors import InputError, unknown
from hil.common.geometry import Antennas, Routes, SurfaceSpec


def routes_of(antennas: Antennas, surfaces: Collection[str]) -> Routes:
    """Every route. A surface that none of the stated ones names is a route of its own."""
    stated = antennas.routes
    named = [name for route in stated for name in route]
    for name in named:
        if name not in surfaces:
            raise InputError(f"antennas.routes: {unknown('surface', name, surfaces)}")
        if named.count(name) > 1:
            raise InputError(f"antennas.routes names {name!r} twice; a surface is on one route")
    if len(named) > len([*filter(None, stated)]) and not (antennas.tx_m and antennas.rx_m):
        raise InputError(
            "surfaces in series need antennas.tx_m and antennas.rx_m: a fit starts from them"
        )
    routes = (*filter(None, stated), *((name,) for name in surfaces if name not in named))
    if antennas.waveguides and (len(routes) != 1 or not antennas.rx_m):
        raise InputError(
            "antennas.waveguides needs one route, at whose last layer they lie, and the places "
            "of their ports as antennas.rx_m"
        )
    return routes


def require_facing(routes: Routes, specs: Mapping[str, SurfaceSpec]) -> None:
    """Refuse surfaces in series with no path from one to the next, as unplaced ones have."""
    for names in routes:
        for before, after in pairwise(names):
            first, second = specs[before], specs[after]
            step_m = second.positions_m()[0].mean(0) - first.positions_m()[-1].mean(0)
            ahead_m = step_m @ first.axes()[0], step_m @ second.axes()[0]
            # A reflector may be met from either side, but a stack only from behind.
            room_m = [
                m if s.layers > 1 else abs(m) for m, s in zip(ahead_m, (first, second), strict=True)
            ]
            if min(room_m) < 1e-3:
                raise InputError(
                    f"antennas.routes: {before} and {after} must face each other; set their "
                    "position_m and azimuth_deg"
                )
