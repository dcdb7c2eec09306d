"""The commands of Keysight, R&S and Copper Mountain analyzers, each family knowing only its own.

This is the part of each command set that this project's driver and scikit-rf's drivers use.
"""

import threading
from typing import ClassVar

import numpy as np

from hil.sim_backends.emulators.scpi import Handler, Reply, ScpiError, boolean, choice, number
from hil.sim_backends.emulators.sweeper import Sweeper

Commands = dict[str, Handler]
Limits = dict[str, tuple[float, float]]


class Family:
    """What the families have in common."""

    identity: str
    first_trace: ClassVar[str]
    limits: ClassVar[Limits]
    clamps = False  # takes the nearest value in range, with no error

    def __init__(self, sweeper: Sweeper, stopping: threading.Event, swap_is_big: bool) -> None:
        self.sweeper, self._stopping, self._swap_is_big = sweeper, stopping, swap_is_big
        self.bits = 0  # of a number in a block; 0 for text
        self.words: dict[str, str] = {}
        sweeper.define(self.first_trace, "S11")
        sweeper.select(self.first_trace)

    def commands(self) -> Commands:
        sweeper = self.sweeper
        return {
            "*IDN?": lambda: self.identity,
            "*WAI": lambda: sweeper.wait(self._stopping),
            "*OPC?": self._complete,
            **self.value("[SENSe#:]FREQuency:STARt", "start"),
            **self.value("[SENSe#:]FREQuency:STOP", "stop"),
            **self.value("[SENSe#:]SWEep:POINts", "points"),
            **self.value("[SENSe#:]BWIDth[:RESolution]", "bandwidth"),
            **self.value("[SENSe#:]BANDwidth[:RESolution]", "bandwidth"),
            **self.value("SOURce#:POWer[:LEVel][:IMMediate][:AMPLitude]", "power"),
            **self.word("[SENSe#:]SWEep:TYPE", "LINear"),
            **self.word("FORMat:BORDer", "NORMal", "SWAPped", key="order"),
            "[SENSe#:]AVERage[:STATe]": lambda on: setattr(sweeper, "averaging", boolean(on)),
            "[SENSe#:]AVERage[:STATe]?": lambda: str(int(sweeper.averaging)),
            "OUTPut#[:STATe]": lambda on: sweeper.set_output(boolean(on)),
            "OUTPut#[:STATe]?": lambda: str(int(sweeper.output)),
        }

    def value(self, header: str, key: str) -> Commands:
        """A numeric setting and its query."""

        def write(text: str) -> None:
            low, high = self.limits["frequency" if key in ("start", "stop") else key]
            if not (low <= (value := number(text)) <= high or self.clamps):
                raise ScpiError(-222)
            self.sweeper.set(key, min(max(value, low), high))

        return {header: write, f"{header}?": lambda: f"{self.sweeper.values[key]:.13g}"}

    def word(self, header: str, *keywords: str, key: str = "") -> Commands:
        """A setting that takes one of `keywords`, at first the first, and its query."""
        key = key or header
        self.words[key] = choice(keywords[0], *keywords)
        return {
            header: lambda text: self.words.update({key: choice(text, *keywords)}),
            f"{header}?": lambda: self.words[key],
        }

    def encoded(self, values: np.ndarray) -> Reply:
        """Real or complex numbers in the present format."""
        flat = np.ascontiguousarray(values).ravel().view(float)
        if not self.bits:
            return ",".join(f"{value:+.11E}" for value in flat)
        big = (self.words["order"] == "SWAP") == self._swap_is_big
        data = flat.astype(f"{'>' if big else '<'}f{self.bits // 8}").tobytes()
        return f"#{len(str(len(data)))}{len(data)}".encode() + data

    def _complete(self) -> str:
        self.sweeper.wait(self._stopping)
        return "1"


class _NamedTraces(Family):
    """Keysight and R&S name their traces, and give a format's width after a comma."""

    bare_real_bits: ClassVar[str | None] = None

    def commands(self) -> Commands:
        sweeper = self.sweeper
        return super().commands() | {
            "FORMat[:DATA]": self._format,
            "FORMat[:DATA]?": lambda: f"REAL,{self.bits}" if self.bits else "ASC,0",
            "CALCulate#:PARameter:SELect": lambda name, speed="": sweeper.select(name),
            "CALCulate#:PARameter:DELete": sweeper.delete,
            "CALCulate#:DATA?": self._data,
        }

    def catalogue(self) -> str:
        return ",".join(f"{name},{parameter}" for name, parameter in self.sweeper.traces.items())

    def _format(self, kind: str, bits: str | None = None) -> None:
        real = choice(kind, "ASCii", "REAL") == "REAL"
        self.bits = int(choice(bits or self.bare_real_bits or "", "32", "64")) if real else 0

    def _data(self, kind: str) -> Reply:
        choice(kind, "SDATa")
        return self.encoded(self.sweeper.selected_data())


class Pna(_NamedTraces):
    identity = "Keysight Technologies,N5227B,emulated,A.17.20.07"
    first_trace = "CH1_S11_1"
    limits: ClassVar[Limits] = {
        "frequency": (10e6, 67e9),
        "points": (1, 100_003),
        "power": (-90, 13),
        "bandwidth": (1, 15e6),
    }

    def commands(self) -> Commands:
        sweeper = self.sweeper
        return super().commands() | {
            **self.word("TRIGger[:SEQuence]:SOURce", "IMMediate"),
            **self.word("[SENSe#:]AVERage:MODE", "SWEep", "POINt"),
            **self.word("SOURce#:POWer:COUPle", "ON", "1"),
            **self.word("MMEMory:STORe:TRACe:FORMat:SNP", "RI"),
            "SYSTem:CHANnels:HOLD": lambda: self._mode("HOLD"),
            "SYSTem:ACTive:CHANnel?": lambda: "1",
            "SYSTem:CAPability:HARDware:PORTs:COUNt?": lambda: str(sweeper.ports),
            "[SENSe#:]SWEep:MODE": self._mode,
            "[SENSe#:]SWEep:MODE?": lambda: "CONT" if sweeper.continuous else "HOLD",
            "[SENSe#:]SWEep:TIME": lambda time_s: setattr(sweeper, "sweep_s", number(time_s)),
            "[SENSe#:]SWEep:TIME?": lambda: str(sweeper.sweep_s),
            "[SENSe#:]X[:VALues]?": lambda: self.encoded(sweeper.axis_hz),
            "CALCulate#:PARameter[:DEFine]:EXTended": sweeper.add,
            "CALCulate#:PARameter:CATalog:EXTended?": lambda: f'"{self.catalogue()}"',
            "CALCulate#:PARameter:SELect?": lambda: f'"{sweeper.selected}"',
            "DISPlay:WINDow#:CATalog?": lambda: '"1"',
            "DISPlay:WINDow#:TRACe<n>:FEED": lambda _, name: sweeper.select(name),
        }

    def _mode(self, text: str) -> None:
        mode = choice(text, "HOLD", "CONTinuous", "SINGle")
        self.sweeper.continuous = mode == "CONT"
        if mode == "SING":
            self.sweeper.trigger()


class Zva(_NamedTraces):
    identity = "Rohde&Schwarz,ZVA40-4Port,emulated,4.11"
    first_trace = "Trc1"
    bare_real_bits = "32"
    limits: ClassVar[Limits] = {
        "frequency": (10e6, 40e9),
        "points": (1, 60_001),
        "power": (-40, 13),
        "bandwidth": (1, 1e6),
    }

    def commands(self) -> Commands:
        sweeper = self.sweeper
        self._group: list[int] = []
        return super().commands() | {
            **self.word("TRIGger#[:SEQuence]:SOURce", "IMMediate"),
            **self.word("INITiate#[:IMMediate]:SCOPe", "ALL", "SINGle"),
            **self.word("[SENSe#:]SWEep:COUNt", "1"),
            "INSTrument:NSELect?": lambda: "1",
            "INSTrument:PORT:COUNt?": lambda: str(sweeper.ports),
            "INITiate#:CONTinuous": self._continuous,
            "INITiate#:CONTinuous?": lambda: str(int(sweeper.continuous)),
            "INITiate#[:IMMediate]": self._initiate,
            "CALCulate#:PARameter:SDEFine": self._define,
            "CALCulate#:PARameter:CATalog?": lambda: f"'{self.catalogue()}'",
            "CALCulate#:PARameter:SELect?": lambda: f"'{sweeper.selected}'",
            "CALCulate#:PARameter:DEFine:SGRoup": self._define_group,
            "CALCulate#:DATA:STIMulus?": lambda: self.encoded(sweeper.axis_hz),
            "CALCulate#:DATA:SGRoup?": self._group_data,
            "DISPlay[:WINDow#]:TRACe#:EFEed": sweeper.select,
        }

    def _continuous(self, on: str) -> None:
        self.sweeper.continuous = boolean(on)

    def _initiate(self) -> None:
        if self.sweeper.continuous:
            raise ScpiError(-211)
        self.sweeper.trigger()

    def _define(self, name: str, parameter: str) -> None:
        self.sweeper.define(name, parameter)
        self.sweeper.select(name)

    def _define_group(self, *ports: str) -> None:
        self._group = [self.sweeper.port(port) for port in ports]

    def _group_data(self, kind: str) -> Reply:
        choice(kind, "SDATa")
        matrix = self.sweeper.matrix()[:, self._group][..., self._group]
        return self.encoded(matrix.transpose(1, 2, 0))


class Znb(Zva):
    identity = "Rohde-Schwarz,ZNB40-4Port,emulated,3.45"

    def commands(self) -> Commands:
        return super().commands() | {"INITiate:CONTinuous:ALL": self._continuous}


class Cmt(Family):
    identity = "CMT, C4220, emulated, 24.1.0/1"
    first_trace = "1"
    clamps = True
    limits: ClassVar[Limits] = {
        "frequency": (100e3, 20e9),
        "points": (2, 500_001),
        "power": (-60, 10),
        "bandwidth": (1, 1e6),
    }

    def commands(self) -> Commands:
        sweeper = self.sweeper
        self._initiated = True
        return super().commands() | {
            # A binary format is accepted, but the socket goes on carrying text.
            **self.word("FORMat:DATA", "ASCii", "REAL", "REAL32"),
            **self.word("TRIGger[:SEQuence]:SCOPe", "ALL", "ACTive"),
            **self.word("TRIGger[:SEQuence]:AVERage", "0", "1", "ON", "OFF"),
            **self.word("SOURce#:POWer:PORT:COUPle", "ON", "1"),
            **self.word("DISPlay:SPLit", "1"),
            "TRIGger[:SEQuence]:SOURce": self._source,
            "TRIGger[:SEQuence]:SOURce?": lambda: "INT" if sweeper.continuous else "BUS",
            "TRIGger[:SEQuence]:SINGle": self._single,
            "INITiate#:CONTinuous": lambda on: setattr(self, "_initiated", boolean(on)),
            "INITiate#:CONTinuous?": lambda: str(int(self._initiated)),
            "DISPlay:WINDow#:ACTivate": lambda: None,
            "SERVice:CHANnel:COUNt?": lambda: "1",
            "SERVice:CHANnel:ACTive?": lambda: "1",
            "SERVice:CHANnel#:TRACe:ACTive?": lambda: sweeper.selected,
            "CALCulate#:PARameter:COUNt": self._count,
            "CALCulate#:PARameter:COUNt?": lambda: str(len(sweeper.traces)),
            "CALCulate#:PARameter<n>:SELect": lambda n: sweeper.select(str(n)),
            "CALCulate#:PARameter<n>:DEFine": lambda n, s: sweeper.define(sweeper.known(str(n)), s),
            "CALCulate#[:SELected]:DATA:SDATa?": lambda: self.encoded(sweeper.selected_data()),
            "SENSe#:FREQuency:DATA?": lambda: self.encoded(sweeper.axis_hz),
            "SENSe#:DATA:CORRdata?": self._corrected,
        }

    def _source(self, text: str) -> None:
        self.sweeper.continuous = choice(text, "INTernal", "BUS") == "INT"

    def _single(self) -> None:
        if self.sweeper.continuous or not self._initiated:
            raise ScpiError(-211)
        self.sweeper.trigger()

    def _count(self, text: str) -> None:
        names = map(str, range(1, int(np.clip(number(text), 1, 16)) + 1))
        self.sweeper.traces = {name: self.sweeper.traces.get(name, "S11") for name in names}
        self.sweeper.select("1")

    def _corrected(self, parameter: str) -> Reply:
        """Only the ports that some trace needs are driven."""
        sweeper = self.sweeper
        driven = sweeper.pair(parameter)[1] in {sweeper.pair(s)[1] for s in sweeper.traces.values()}
        return self.encoded(sweeper.data(parameter) * driven)
