"""What the link needs of the devices at its two ends. An open bench is such a rig."""

from collections.abc import Mapping
from typing import Protocol

from hil.common.layout import Codes, CodesLike, Layout
from hil.drivers.contracts import Analyzer, Clock, Device, Meter, Radio, Source, Surface, Switch
from hil.link.grid import Grid
from hil.link.settings import LinkTable


class Rig(Protocol):
    """Open devices, and the means to set the surfaces between them."""

    name: str
    layout: Layout
    grid: Grid
    link: LinkTable
    clock: Clock
    transmitter: Radio | None
    receiver: Radio | None
    analyzer: Analyzer | None
    meter: Meter | None
    source: Source | None
    interruptions: int  # rises whenever the process was stopped and continued

    @property
    def devices(self) -> Mapping[str, Device]: ...

    @property
    def surfaces(self) -> Mapping[str, Surface]: ...

    @property
    def switches(self) -> Mapping[str, Switch]: ...

    def write(self, codes: CodesLike, following: Codes | None = None) -> None:
        """Set the surfaces, and wait until they settle."""

    def stage(self, codes: Codes) -> bool:
        """Start sending the next state. False if no board takes it early."""

    def check(self) -> bool:
        """Whether every board has held what it was sent since the last check."""
