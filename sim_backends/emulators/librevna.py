"""The commands of LibreVNA-GUI, which share only their grammar with other analyzers'."""

from typing import ClassVar

from sim_backends.emulators.scpi import choice
from sim_backends.emulators.vna_commands import Commands, Family, Limits


class LibreVna(Family):
    """Its source is on from a trigger until STOP. As in old versions, *OPC? does not wait."""

    identity = "LibreVNA,LibreVNA-GUI,emulated,1.6.0"
    first_trace = "S11"
    clamps = True
    limits: ClassVar[Limits] = {
        "frequency": (0, 6e9),
        "points": (2, 4501),
        "power": (-40, 0),
        "bandwidth": (10, 50e3),
    }

    def commands(self) -> Commands:
        sweeper = self.sweeper
        for parameter in ("S12", "S21", "S22"):
            sweeper.define(parameter, parameter)
        return {
            "*IDN?": lambda: self.identity,
            "*OPC?": lambda: "1",
            "DEVice:CONNect": lambda serial="": None,
            "DEVice:CONNect?": lambda: "emulated",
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
            "VNA:TRACe:DATA?": self._data,
        }

    def _single(self, text: str) -> None:
        sweeper = self.sweeper
        if choice(text, "TRUE", "ON", "1", "FALSE", "OFF", "0") in ("FALSE", "OFF", "0"):
            sweeper.continuous = sweeper.output
        elif sweeper.continuous or not sweeper.output:  # a single sweep under way just goes on
            sweeper.continuous = False
            sweeper.set_output(True)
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
