"""Finding drivers by name, through one entry-point group that any package can join."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from hil.common.errors import InputError, unknown
from hil.common.settings import Settings, lowered, naming, parse
from hil.drivers.contracts import Context

GROUP = "metahil.drivers"
SIMULATED = "sim"


@cache
def available(kind: str) -> dict[str, EntryPoint]:
    """The installed drivers of one kind (`surface`, `radio`, `analyzer`, `switch`), by name."""
    points = entry_points(group=GROUP)
    return {p.name.partition(".")[2]: p for p in points if p.name.partition(".")[0] == kind}


def resolve(kind: str, table: Mapping[str, Any], source: str, place: str) -> tuple[Any, Settings]:
    """The driver class and the checked settings of one bench-file table.

    `source` and `place` are the file and the table's dotted name, for errors.
    """
    with naming(f"{source}: {place}"):
        keys = lowered(table)
    if "driver" not in keys:
        raise InputError(f"{source}: {place}.driver is required ({', '.join(available(kind))})")
    driver_name = str(keys.pop("driver")).lower()
    if driver_name not in available(kind):
        problem = unknown(f"{kind} driver", driver_name, available(kind))
        raise InputError(f"{source}: {place}: {problem}")
    driver = available(kind)[driver_name].load()
    return driver, parse(driver.Settings, keys, source, place)


def build(
    kind: str, name: str, table: Mapping[str, Any], context: Context, source: str, place: str
) -> Any:
    """Construct, without opening it, the device of one bench-file table."""
    driver, settings = resolve(kind, table, source, place)
    try:
        return driver(name, settings, context)
    except InputError as error:
        raise InputError(f"{source}: {place}: {error}") from error
