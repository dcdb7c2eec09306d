"""What LibreVNA-GUI needs beyond a table of commands: a recent release, and its ports chosen."""

import re
from collections.abc import Collection

from hil.drivers.instruments.scpi import ScpiConnection, UnsuitableError

_EXCITE_ALL = "Acquisition.alwaysExciteBothPorts"
_OLDEST = (1, 6, 1)  # the first that can delete a trace and select a linear sweep
_UPDATE = "update it to 1.6.1 or later"


def require_stop_command(name: str, identity: str) -> None:
    """Refuse the releases that cannot stop a sweep. They answer *IDN? with their name alone."""
    if identity == "LibreVNA-GUI":
        raise UnsuitableError(
            f"{name}: this LibreVNA-GUI is older than 1.5; {_UPDATE}. "
            "It cannot be told to stop sweeping, so stop it by hand"
        )


def require_usable(link: ScpiConnection, version: str) -> None:
    """Refuse a GUI that is too old, or that has no analyzer."""
    release = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    if release and tuple(map(int, release.groups())) < _OLDEST:
        raise UnsuitableError(f"{link.name}: this LibreVNA-GUI is {version}; {_UPDATE}")
    if link.query("DEV:CONN?") == "Not connected":  # *IDN? tells this only from 1.6.3 on
        raise UnsuitableError(f"{link.name}: LibreVNA-GUI answers, but has no analyzer connected")


def choose_driven_ports(
    link: ScpiConnection, tx_ports: Collection[int], undo: dict[str, str]
) -> None:
    """Make only `tx_ports` drive, unless the active calibration needs the reverse sweep.

    The GUI drives every port by default, and otherwise each port that an unpaused trace needs.
    For each setting that changes, `undo` gains the command that puts it back.
    """
    kind, _, ports = link.query("VNA:CAL:ACTIVE?").partition("_")
    # The GUI would correct with zeros in place of the missing direction, and only log it.
    needs_all = kind in ("SOLT", "TRL") and len(ports) > 1
    if (before := link.truth(f"DEV:PREF? {_EXCITE_ALL}")) != needs_all:
        undo[_EXCITE_ALL] = f"DEV:PREF {_EXCITE_ALL} {str(before).lower()}"
        link.command(f"DEV:PREF {_EXCITE_ALL} {str(needs_all).lower()}")
    if needs_all:
        return
    # A trace is addressed by its place in the list, since its name may hold spaces.
    for place, trace in enumerate(link.query("VNA:TRAC:LIST?").split(",")):
        source = re.fullmatch(r"S(?:\d|\d+_)(\d+)", link.query(f"VNA:TRAC:PARAM? {place}"))
        unwanted = source and int(source[1]) not in tx_ports
        if unwanted and not link.truth(f"VNA:TRAC:PAUSED? {place}"):
            undo[trace] = f"VNA:TRAC:RESUME {place}"
            link.command(f"VNA:TRAC:PAUSE {place}")
