"""Which surfaces a wave meets one after another on its way between the antennas."""

from collections.abc import Collection

from drivers.errors import InputError, unknown
from drivers.specs import Antennas

Routes = tuple[tuple[str, ...], ...]


class RoutedAntennas(Antennas):
    """An `[antennas]` table. Each of `routes` names surfaces in series, from the transmitter."""

    routes: Routes = ()


def routes_of(antennas: Antennas, surfaces: Collection[str]) -> Routes:
    """Every route. A surface that none of the stated ones names is a route of its own."""
    stated = antennas.routes if isinstance(antennas, RoutedAntennas) else ()
    named = [name for route in stated for name in route]
    for name in named:
        if name not in surfaces:
            raise InputError(f"antennas.routes: {unknown('surface', name, surfaces)}")
        if named.count(name) > 1:
            raise InputError(f"antennas.routes names {name!r} twice; a surface is on one route")
    return (*filter(None, stated), *((name,) for name in surfaces if name not in named))
