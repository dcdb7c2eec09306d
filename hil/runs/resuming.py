"""What must be the same for an interrupted run to carry on."""

from collections.abc import Iterator, Mapping
from typing import Any

from hil.common.errors import InputError, RunError

# Where a device is plugged in, or a file lies, may change. What it is may not.
_MAY_CHANGE = frozenset({"port", "uri", "host", "resource", "address", "device", "name", "folder"})
_IDENTITY = ("model", "serial")


def require_same_settings(stored: Mapping[str, Any], asked: Mapping[str, Any], place: str) -> None:
    """Refuse settings other than those that the run at `place` began with."""
    if first := next(_differences({key: stored.get(key) for key in asked}, asked, ()), None):
        key, then, now = first
        raise InputError(f"{place} began with {key} = {then!r}, so it cannot resume with {now!r}")


def _differences(then: Any, now: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(then, Mapping) and isinstance(now, Mapping):
        for key in {**then, **now}:
            if key not in _MAY_CHANGE or path[-1:] == ("data",):
                yield from _differences(then.get(key), now.get(key), (*path, key))
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from _differences(*pair, (*path, str(index)))
    elif then != now:
        yield ".".join(part for part in path if part != "settings"), then, now


def require_same_devices(
    stages: Mapping[str, Mapping[str, Mapping[str, str]]], found: Mapping[str, Mapping[str, str]]
) -> None:
    """Refuse devices other than those that the run's earlier `stages` met."""
    for devices in stages.values():
        for name, identity in devices.items():
            for key in _IDENTITY:
                if (then := identity.get(key)) != (now := found.get(name, {}).get(key)):
                    raise RunError(
                        f"{name} is another device: its {key} was {then!r}, and is {now!r}"
                    )
