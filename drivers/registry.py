"""Finding drivers: through an entry-point group, or as "module:Class" in the user's own file."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from hil.common import plugins
from hil.common.errors import InputError, unknown
from hil.common.settings import Settings, lowered, naming, parse
from hil.drivers.contracts import Context
from hil.drivers.kinds import KINDS

GROUP = "metahil.drivers"
SIMULATED = "sim"
REMOTE = "remote"


@cache
def _entry_points() -> tuple[EntryPoint, ...]:
    return tuple(entry_points(group=GROUP))


@cache
def available(kind: str) -> dict[str, EntryPoint]:
    """The installed drivers of one kind, such as `surface` or `meter`, by name."""
    points = _entry_points()
    found = {p.name.partition(".")[2]: p for p in points if p.name.partition(".")[0] == kind}
    if kind in KINDS:
        proxy = f"hil.drivers.remote.proxies:PROXIES.{kind}"
        found.setdefault(REMOTE, EntryPoint(f"{kind}.{REMOTE}", proxy, GROUP))
    return found


def spelled(driver: object) -> str:
    """A table's `driver` as it is looked up: in lower case, unless it is "module:Class"."""
    return str(driver) if plugins.is_own(str(driver)) else str(driver).lower()


def require_known(kind: str, driver: str) -> None:
    """Refuse a name that is neither installed nor of the form "module:Class". Imports nothing."""
    if plugins.is_own(driver):
        plugins.checked_name(driver)
    elif driver not in available(kind):
        raise unknown(f"{kind} driver", driver, available(kind))


def find(kind: str, driver: str) -> Any:
    """The class of an installed driver, or of the user's own if `METAHIL_ALLOW` names it."""
    require_known(kind, driver)
    found = plugins.imported(driver) if plugins.is_own(driver) else available(kind)[driver].load()
    settings = getattr(found, "Settings", None)
    if not (isinstance(settings, type) and issubclass(settings, Settings)):
        raise InputError(f"the driver {driver} needs `Settings`, a subclass of hil.Settings")
    return found


def resolve(kind: str, table: Mapping[str, Any], source: str, place: str) -> tuple[Any, Settings]:
    """The driver class and the checked settings of one bench-file table.

    `source` and `place` are the file and the table's dotted name, for errors.
    """
    with naming(f"{source}: {place}"):
        keys = lowered(table)
    if "driver" not in keys:
        raise InputError(f"{source}: {place}.driver is required ({', '.join(available(kind))})")
    with naming(f"{source}: {place}"):
        driver = find(kind, spelled(keys.pop("driver")))
    return driver, parse(driver.Settings, keys, source, place)


def build(
    kind: str, name: str, table: Mapping[str, Any], context: Context, source: str, place: str
) -> Any:
    """Construct, without opening it, the device of one bench-file table."""
    driver, settings = resolve(kind, table, source, place)
    with naming(f"{source}: {place}"):
        device = driver(name, settings, context)
        if kind in KINDS and not isinstance(device, contract := KINDS[kind].contract):
            members = {*dir(contract), *contract.__annotations__}
            lacking = sorted(m for m in members if not m.startswith("_") and not hasattr(device, m))
            raise InputError(f"{driver.__name__} is no {kind}: it lacks {', '.join(lacking)}")
    return device
