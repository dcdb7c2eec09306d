"""The commands of LibreVNA-GUI, which share only their grammar with other analyzers'."""

from typing import ClassVar

from hil.sim_backends.emulators.scpi import ScpiError, choice
from hil.sim_backends.emulators.vna_commands import Commands, Family, Limits

_EXCITE_ALL = "Acquisition.alwaysExciteBothPorts"
# The release of the GUI that brought each command.
_SINCE = {
    "VNA:ACQuisition:STOP": (1, 5, 0),
    "VNA:ACQuisition:RUN": (1, 5, 0),
    "DEVice:PREFerences": (1, 6, 0),
    "VNA:SWEEPTYPE": (1, 6, 1),
    "VNA:TRACe:DELete": (1, 6, 1),
}


class LibreVna(Family):
    """Its source is on from a trigger until STOP. As in old versions, *OPC? does not wait."""

    first_trace = "S11"
    clamps = True
    limits: ClassVar[Limits] = {
        "frequency": (0, 6e9),
        "points": (2, 4501),
        "power": (-40, 0),
        "bandwidth": (10, 50e3),
    }

    def install(self, version: str) -> None:
        """Start this release of the GUI, with its default traces and preferences."""
        self.version = tuple(int(part) for part in version.split("."))
        full = f"LibreVNA,LibreVNA-GUI,emulated,{version}"
        self.identity = full if self.version >= (1, 5) else "LibreVNA-GUI"
        self.serial, self.calibration = "emulated", "None"
        self.excite_all = True
        self.paused: set[str] = set()
        self.driven: set[int] = set()  # the ports that the last sweep drove, numbered from 1
        for parameter in ("S12", "S21", "S22"):
            self.sweeper.define(parameter, parameter)

    def commands(self) -> Commands:
        return {
            header: handler
            for header, handler in self._newest_commands().items()
            if self.version >= _SINCE.get(header.rstrip("?"), ())
        }

    def _newest_commands(self) -> Commands:
        sweeper = self.sweeper
        return {
            "*IDN?": lambda: self.identity,
            "*OPC?": lambda: "1",
            "DEVice:CONNect": lambda serial="": None,
            "DEVice:CONNect?": lambda: self.serial,
            "DEVice:PREFerences": self._prefer,
            "DEVice:PREFerences?": self._preference,
            "VNA:CALibration:ACTIVE?": lambda: self.calibration,
            **self.word("DEVice:MODE", "VNA"),
            **self.word("VNA:SWEEP", "FREQUENCY"),
            **self.word("VNA:SWEEPTYPE", "LIN"),
            **self.word("VNA:ACQuisition:AVG", "1"),
            **self.value("VNA:FREQuency:START", "start"),
            **self.value("VNA:FREQuency:STOP", "stop"),
            **self.value("VNA:ACQuisition:POINTS", "points"),
            **self.value("VNA:ACQuisition:IFBW", "bandwidth"),
            **self.value("VNA:STIMulus:LVL", "power"),
            "VNA:ACQuisition:SINGLE": self._single,
            "VNA:ACQuisition:STOP": self._stop,
            "VNA:ACQuisition:RUN?": lambda: str(sweeper.output).upper(),
            "VNA:ACQuisition:FINished?": lambda: str(sweeper.finished()).upper(),
            "VNA:TRACe:LIST?": lambda: ",".join(sweeper.traces),
            "VNA:TRACe:NEW": lambda name: sweeper.define(name.upper(), "S11"),
            "VNA:TRACe:DELete": lambda name: sweeper.delete(name.upper()),
            "VNA:TRACe:PARAMeter": lambda name, s: sweeper.define(sweeper.known(name.upper()), s),
            "VNA:TRACe:PARAMeter?": lambda name: sweeper.traces[self._trace(name)],
            "VNA:TRACe:PAUSE": lambda name: self.paused.add(self._trace(name)),
            "VNA:TRACe:RESUME": lambda name: self.paused.discard(self._trace(name)),
            "VNA:TRACe:PAUSED?": lambda name: str(self._trace(name) in self.paused).upper(),
            "VNA:TRACe:DATA?": self._data,
        }

    def _preference(self, name: str) -> str:
        if name != _EXCITE_ALL:
            raise ScpiError(-224)
        return str(self.excite_all).lower()

    def _prefer(self, name: str, value: str) -> None:
        self._preference(name)
        self.excite_all = value.lower() not in ("false", "0")

    def _trace(self, text: str) -> str:
        """A trace's name, from that name or from its place in the list."""
        places = {str(place): name for place, name in enumerate(self.sweeper.traces)}
        return self.sweeper.known(places.get(text, text.upper()))

    def _single(self, text: str) -> None:
        sweeper = self.sweeper
        if choice(text, "TRUE", "ON", "1", "FALSE", "OFF", "0") in ("FALSE", "OFF", "0"):
            sweeper.continuous = sweeper.output
        elif sweeper.continuous or not sweeper.output:  # a single sweep under way just goes on
            sweeper.continuous = False
            sweeper.set_output(True)
            live = [s for name, s in sweeper.traces.items() if name not in self.paused]
            needed = {sweeper.pair(parameter)[1] + 1 for parameter in live}
            self.driven = set(range(1, sweeper.ports + 1)) if self.excite_all else needed
            sweeper.clear()
            sweeper.trigger()

    def _stop(self) -> None:
        self.sweeper.continuous = False
        self.sweeper.set_output(False)

    def _data(self, name: str) -> str:
        sweeper = self.sweeper
        values = sweeper.data(sweeper.traces[sweeper.known(name.upper())])
        if not (sweeper.continuous or sweeper.matrix().any()):
            return "EMPTY"
        points = zip(sweeper.axis_hz, values, strict=True)
        return ",".join(f"[{hz:.0f},{value.real:.6g},{value.imag:.6g}]" for hz, value in points)
