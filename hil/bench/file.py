"""The tables of a bench file."""

import re
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, create_model, model_validator

from hil.common.errors import InputError
from hil.common.geometry import Antennas
from hil.common.routes import routes_of
from hil.common.settings import Settings, naming
from hil.drivers.kinds import KINDS
from hil.drivers.registry import SIMULATED, require_known, spelled
from hil.link.settings import LinkTable

DeviceTables = dict[str, dict[str, Any]]
DEVICE_TABLES = {name: kind.table for name, kind in KINDS.items()}

if TYPE_CHECKING:

    class _Devices(Settings):
        def __getattr__(self, table: str) -> DeviceTables: ...

else:
    _Devices = create_model(
        "_Devices",
        __base__=Settings,
        **{table: (DeviceTables, Field(default_factory=dict)) for table in DEVICE_TABLES.values()},
    )


class BenchTable(Settings):
    """`[bench]`."""

    frequency_hz: float = Field(ge=1e6, le=1e13)
    notes: str = ""
    sound_with: Literal["radio", "analyzer", "meter"] | None = None  # by default, any analyzer


class BenchFile(_Devices):
    """A whole file, with a table for each kind of device. A driver checks its device's keys."""

    bench: BenchTable
    link: LinkTable = LinkTable()
    antennas: Antennas = Antennas()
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

    @property
    def coherent(self) -> bool:
        """Whether the bench has an instrument that measures phase."""
        return bool(self.radios or self.analyzers)

    @model_validator(mode="after")
    def _is_a_bench(self) -> Self:
        names = [name for _, name, _ in self.devices()]
        for name in names:
            if names.count(name) > 1 or not re.fullmatch(r"[\w-]+", name):
                raise InputError(f"device name {name!r} must be unique: letters, digits, _ and -")
        if not self.surfaces:
            raise InputError("a bench needs at least one [surfaces.NAME] table")
        routes_of(self.antennas, self.surfaces)
        for record in KINDS.values():
            if record.single and len(getattr(self, record.table)) > 1:
                raise InputError(f"a bench has at most one {record.name}")
        if self.coherent and (self.meters or self.sources):
            raise InputError(
                "a meter or a source stands in place of radios and analyzers; "
                "give each set of instruments a bench file of its own"
            )
        if not self.coherent and self.link.tones not in (1, LinkTable().tones):
            raise InputError("link.tones needs a radio or an analyzer; this bench has one tone")
        if (wanted := self.bench.sound_with) and not getattr(self, DEVICE_TABLES[wanted]):
            raise InputError(f"bench.sound_with is {wanted!r}, but the bench has none")
        for kind, name, table in self.devices():
            if _driver(table):
                with naming(f"{DEVICE_TABLES[kind]}.{name}"):
                    require_known(kind, _driver(table))
        real = [name for _, name, table in self.devices() if _driver(table) not in ("", SIMULATED)]
        if real and (self.simulated or self.simulation is not None):
            raise InputError(
                f"{real[0]} is a real device, so the bench can have no simulated device and no "
                "[simulation] table"
            )
        return self


def _driver(table: dict[str, Any]) -> str:
    return next((spelled(value) for key, value in table.items() if key.lower() == "driver"), "")


def _is_simulated(table: dict[str, Any]) -> bool:
    return _driver(table) == SIMULATED
