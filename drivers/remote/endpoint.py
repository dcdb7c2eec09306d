"""TCP addresses, as a bench file or the command line gives them and as ZeroMQ takes them."""

import re
from dataclasses import dataclass

from hil.common.errors import InputError

_FORM = re.compile(r"(?:tcp://)?([a-z0-9_][a-z0-9_.-]*):([0-9]{1,5})")


@dataclass(frozen=True)
class Endpoint:
    """A host's name or IPv4 address, and a port."""

    host: str
    port: int

    @classmethod
    def of(cls, address: str, *, any_port: bool = False) -> "Endpoint":
        """Read `HOST:PORT`, with or without `tcp://`. `any_port` allows 0, for a free one."""
        parts = _FORM.fullmatch(address.strip().lower())
        if not parts or not int(not any_port) <= int(parts[2]) <= 65535:
            raise InputError(f'an address is HOST:PORT, like "127.0.0.1:5730", not {address!r}')
        return cls("127.0.0.1" if parts[1] == "localhost" else parts[1], int(parts[2]))

    @property
    def is_loopback(self) -> bool:
        """Judged by the text alone: a name may resolve to anything."""
        return bool(re.fullmatch(r"127(\.(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)){3}", self.host))

    @property
    def url(self) -> str:
        return f"tcp://{self.host}:{self.port or '*'}"

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"
