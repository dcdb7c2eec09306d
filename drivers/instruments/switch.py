"""RF switches whose commands are written in the bench file."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from hil.common.errors import DeviceError, InputError
from hil.drivers.contracts import Context
from hil.drivers.instruments.settings import PORT, VisaSwitchSettings
from hil.drivers.retries import attempts
from hil.drivers.specs import SwitchSpec
from hil.drivers.visa import VisaConnection


@dataclass
class _Box:
    """The switches of one box share a connection, since many boxes accept only one."""

    link: VisaConnection
    users: set[int] = field(default_factory=set)


_boxes: WeakValueDictionary[str, _Box] = WeakValueDictionary()


class VisaSwitch:
    """Sends the file's command, and believes it only once the switch has confirmed it."""

    Settings = VisaSwitchSettings

    def __init__(self, name: str, settings: VisaSwitchSettings, context: Context) -> None:
        self.name, self.settings = name, settings
        self.spec = SwitchSpec(side=settings.side, channel=settings.channel, ports=settings.ports)
        self._box: _Box | None = None
        self._identity: dict[str, str] = {}
        self._port: int | None = None
        self._held = True  # no fault since the last check

    def open(self) -> None:
        settings = self.settings
        own = _Box(VisaConnection(self.name, settings, settings.terminator))
        self._box = _boxes.setdefault(settings.resource, own)
        self._box.users.add(id(self))
        try:
            if not self._link.is_open:
                self._link.open()
            self._persist(self._identify)
            self.select(0)
            self._held = True
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        box, self._box, self._port = self._box, None, None
        if box:
            box.users.discard(id(self))
            if not box.users:
                box.link.close()
                _boxes.pop(self.settings.resource, None)

    def identity(self) -> dict[str, str]:
        return dict(self._identity)

    def select(self, port: int) -> None:
        if not 0 <= port < self.spec.ports:
            raise InputError(f"{self.name}: port {port} is not from 0 to {self.spec.ports - 1}")
        self._persist(lambda: self._select(port))

    def check(self) -> bool:
        """Whether it has stayed where it was put since the last check. If not, it is put back."""
        if self._port is not None:
            self.select(self._port)
        held, self._held = self._held, True
        return held

    @property
    def _link(self) -> VisaConnection:
        if self._box is None:
            raise DeviceError(f"{self.name}: the device is not open")
        self._box.link.name = self.name
        return self._box.link

    def _persist(self, action: Callable[[], None]) -> None:
        link = self._link
        for last in attempts(self.settings.retries, self.settings.timeout_s):
            try:
                return action()
            except DeviceError:
                link.drop()  # it may have been out of step, or have died while idle
                self._held = False  # a box that restarts goes back to its first port
                if last:
                    raise
        return None

    def _identify(self) -> None:
        model = self._link.query(self.settings.identify) if self.settings.identify else "unknown"
        self._identity = {"model": model}
        if "emulated" in model.lower():
            self._identity["emulated"] = "yes"

    def _select(self, port: int) -> None:
        settings, names = self.settings, self.settings.names(self.spec.ports)
        name, before, self._port = names[port], self._port, None
        if before is None or not settings.reads_position:
            before = None
        elif self._mismatch(names[before]):  # asked first, since the move would hide it for good
            before, self._held = None, False
        if before != port:
            command = settings.select.replace(PORT, name)
            if not settings.reply:
                self._link.write(command)
            elif not _same(reply := self._link.query(command), settings.reply.replace(PORT, name)):
                raise DeviceError(f"{self.name}: it answers {command!r} with {reply!r}")
            confirmed = time.monotonic() + settings.settle_s
            # A box may report its old position until the relay has moved.
            while (mismatch := self._mismatch(name)) and time.monotonic() < confirmed:
                time.sleep(settings.settle_s / 4)
            if mismatch:
                raise DeviceError(f"{self.name}: it did not switch: after {command!r}, {mismatch}")
            time.sleep(settings.settle_s)
        self._port = port

    def _mismatch(self, name: str) -> str | None:
        """How the read-back differs from that of the port `name`, if it does."""
        settings = self.settings
        if not settings.read_back:
            return None
        query = settings.read_back.replace(PORT, name)
        wanted, reply = settings.read_back_reply.replace(PORT, name), self._link.query(query)
        if (mask := settings.read_back_mask) and reply.isdecimal():
            reply = str((int(reply) & mask) // (mask & -mask))
        return None if _same(reply, wanted) else f"{query!r} gives {reply!r}, not {wanted!r}"


def _same(reply: str, wanted: str) -> bool:
    """Instruments vary in letter case, and in writing a plus sign."""
    return reply.lstrip("+").casefold() == wanted.strip().lstrip("+").casefold()
