"""The tables of a bench file."""

import re
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from hil.common.errors import InputError, unknown
from hil.common.geometry import Antennas
from hil.common.routes import routes_of
from hil.common.settings import Settings
from hil.drivers.registry import SIMULATED, available
from hil.link.settings import LinkTable

DeviceTables = dict[str, dict[str, Any]]
DEVICE_TABLES = {
    "surface": "surfaces",
    "radio": "radios",
    "analyzer": "analyzers",
    "switch": "switches",
}


class BenchTable(Settings):
    """`[bench]`."""

    frequency_hz: float = Field(ge=1e6, le=1e13)
    notes: str = ""
    sound_with: Literal["radio", "analyzer"] | None = None  # by default the analyzer, if any


class BenchFile(Settings):
    """A whole file. Each device's table is checked by its driver."""

    bench: BenchTable
    link: LinkTable = LinkTable()
    antennas: Antennas = Antennas()
    surfaces: DeviceTables = Field(default_factory=dict)
    radios: DeviceTables = Field(default_factory=dict)
    analyzers: DeviceTables = Field(default_factory=dict)
    switches: DeviceTables = Field(default_factory=dict)
    simulation: dict[str, Any] | None = None
    emulation: DeviceTables | None = None  # read by `metahil emulate` alone

    def devices(self) -> list[tuple[str, str, dict[str, Any]]]:
        """Each device's kind, name and table."""
        return [
            (kind, name, table)
            for kind, heading in DEVICE_TABLES.items()
            for name, table in getattr(self, heading).items()
        ]

    @property
    def simulated(self) -> bool:
        return any(_is_simulated(table) for _, _, table in self.devices())

    @model_validator(mode="after")
    def _is_a_bench(self) -> Self:
        names = [name for _, name, _ in self.devices()]
        for name in names:
            if names.count(name) > 1 or not re.fullmatch(r"[\w-]+", name):
                raise InputError(f"device name {name!r} must be unique: letters, digits, _ and -")
        if not self.surfaces:
            raise InputError("a bench needs at least one [surfaces.NAME] table")
        routes_of(self.antennas, self.surfaces)
        if not self.radios and not self.analyzers:
            raise InputError("a bench needs a [radios.NAME] or an [analyzers.NAME] table")
        if len(self.analyzers) > 1:
            raise InputError("a bench has at most one analyzer")
        if (wanted := self.bench.sound_with) and not getattr(self, DEVICE_TABLES[wanted]):
            raise InputError(f"bench.sound_with is {wanted!r}, but the bench has none")
        for kind, name, table in self.devices():
            if _driver(table) and _driver(table) not in available(kind):
                problem = unknown(f"{kind} driver", _driver(table), available(kind))
                raise InputError(f"{DEVICE_TABLES[kind]}.{name}: {problem}")
        real = [name for _, name, table in self.devices() if _driver(table) not in ("", SIMULATED)]
        if real and (self.simulated or self.simulation is not None):
            raise InputError(
                f"{real[0]} is a real device, so the bench can have no simulated device and no "
                "[simulation] table"
            )
        return self


def _driver(table: dict[str, Any]) -> str:
    return next((str(value).lower() for key, value in table.items() if key.lower() == "driver"), "")


def _is_simulated(table: dict[str, Any]) -> bool:
    return _driver(table) == SIMULATED
