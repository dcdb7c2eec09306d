"""The bench-file keys of analyzers and switches. An emulator takes those that shape the wire."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from hil.common.errors import InputError
from hil.common.settings import Settings
from hil.drivers.instruments.dialects import DialectName
from hil.drivers.retries import RETRIES, Retries
from hil.drivers.specs import SwitchSpec
from hil.drivers.visa import VisaSettings

PORT = "{port}"


def lower_case(value: Any) -> Any:
    """Lets a dialect be named in any letter case."""
    return value.lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, int) else value


AnyCaseDialect = Annotated[DialectName, BeforeValidator(lower_case)]
Ports = Annotated[
    tuple[Annotated[int, Field(ge=1, le=64)], ...], Field(min_length=1), BeforeValidator(_listed)
]


class VnaSettings(VisaSettings):
    """Ports are numbered as on the front panel."""

    power_dbm: float = Field(ge=-150, le=30)
    dialect: AnyCaseDialect | None = None  # by default, from *IDN?
    tx_ports: Ports = (1,)
    rx_ports: Ports = (2,)
    if_bandwidth_hz: float = Field(1e3, ge=1, le=1e8)
    retries: Retries = RETRIES

    @model_validator(mode="after")
    def _distinct_ports(self) -> Self:
        ports = self.tx_ports + self.rx_ports
        if len(set(ports)) < len(ports):
            raise InputError("a port may stand only once in tx_ports and rx_ports together")
        return self


class SwitchCommands(Settings):
    """In the commands and replies, `{port}` stands for the port's entry in `port_names`."""

    select: str = ""
    port_names: tuple[int | str, ...] | None = None  # by default 1, 2, ...
    reply: str | None = None  # the line that acknowledges `select`
    read_back: str | None = None
    read_back_reply: str = PORT
    read_back_mask: PositiveInt | None = None  # this switch's bits, in a reply that covers a box
    identify: str = "*IDN?"  # empty for a switch that cannot tell
    terminator: str = Field("\n", min_length=1)

    def names(self, ports: int) -> list[str]:
        """What `{port}` becomes for each port."""
        return [str(name) for name in self.port_names or range(1, ports + 1)]

    @property
    def reads_position(self) -> bool:
        """Whether the read-back differs from port to port."""
        return bool(self.read_back) and PORT in f"{self.read_back}{self.read_back_reply}"


class VisaSwitchSettings(VisaSettings, SwitchSpec, SwitchCommands):
    """A switch's place on the bench, and its commands."""

    settle_s: float = Field(0.05, ge=0, le=60)  # enough for a mechanical relay
    retries: Retries = RETRIES

    @model_validator(mode="after")
    def _can_switch(self) -> Self:
        if PORT not in self.select:
            raise InputError(f"select must contain {PORT}, as in 'ROUT:CLOS (@{PORT})'")
        if not len(names := self.names(self.ports)) == len(set(names)) == self.ports:
            raise InputError(f"port_names must hold {self.ports} different names, one a port")
        if not self.reply and not self.read_back:
            raise InputError(
                "give reply or read_back, or nothing tells when the switch has moved; for a SCPI "
                "switch with no query of its own, read_back = '*OPC?' and read_back_reply = '1'"
            )
        return self
