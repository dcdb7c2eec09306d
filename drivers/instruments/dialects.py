"""What each family of network analyzers calls the steps of a sweep.

A step is a sequence of lines. In them, `{trace}` is a trace's name, `{parameter}` is such as S21,
and `{source}` counts the `{sources}` driving ports from 1. Only channel 1 is used.
"""

from dataclasses import dataclass, replace
from typing import Literal

DialectName = Literal["pna", "znb", "zva", "cmt", "librevna"]
Step = tuple[str, ...]


@dataclass(frozen=True)
class Dialect:
    """One family's commands. The defaults are those that Keysight, R&S and CMT have in common."""

    identity: str  # a pattern for the reply to *IDN?
    setup: Step  # stop sweeping, and undo what would make a sweep depend on earlier ones
    define: Step
    trigger: Step
    data: Step  # the last line is the query
    axis: str | None  # None where the trace carries its own frequencies
    encoding: Literal["block", "text", "groups"] = "block"
    catalogue: str | None = None  # lists the traces' names
    delete: str = "CALC1:PAR:DEL '{trace}'"
    output_on: Step = ("OUTP ON",)
    output_off: Step = ("OUTP OFF",)
    output: str = "OUTP?"
    finished: str = "*OPC?"  # asked until the answer is yes
    error_queue: bool = True  # without one, errors show only in *ESR?
    power: str = "SOUR1:POW"
    if_bandwidth: str = "SENS1:BWID"
    start: str = "SENS1:FREQ:STAR"
    stop: str = "SENS1:FREQ:STOP"
    points: str = "SENS1:SWE:POIN"


_PLAIN_SWEEP = ("SENS1:SWE:TYPE LIN", "SENS1:AVER:STAT OFF")
_DOUBLES = ("FORM REAL,64", "FORM:BORD SWAP")  # a bare REAL is 32 bits on R&S
_NAMED_TRACE = ("CALC1:PAR:SEL '{trace}'", "CALC1:DATA? SDATA")

_ZVA = Dialect(
    identity=r"rohde.*,\s*ZV",
    setup=(
        "INIT1:CONT OFF",
        "INIT1:SCOP SING",
        "TRIG1:SEQ:SOUR IMM",
        "SENS1:SWE:COUN 1",
        *_PLAIN_SWEEP,
        *_DOUBLES,
    ),
    catalogue="CALC1:PAR:CAT?",
    define=("CALC1:PAR:SDEF '{trace}','{parameter}'",),
    trigger=("INIT1:IMM",),
    data=_NAMED_TRACE,
    axis="CALC1:DATA:STIM?",
)

DIALECTS: dict[DialectName, Dialect] = {
    "pna": Dialect(
        identity=r"(keysight|agilent).*,\s*(N52|E83[56])",
        setup=("SYST:CHAN:HOLD", "TRIG:SOUR IMM", "SOUR1:POW:COUP ON", *_PLAIN_SWEEP, *_DOUBLES),
        catalogue="CALC1:PAR:CAT:EXT?",
        define=("CALC1:PAR:EXT '{trace}',{parameter}",),
        trigger=("SENS1:SWE:MODE SING",),
        data=_NAMED_TRACE,
        axis="SENS1:X?",
    ),
    "znb": replace(_ZVA, identity=r"rohde.*,\s*ZN", setup=("INIT:CONT:ALL OFF", *_ZVA.setup)),
    "zva": _ZVA,
    "cmt": Dialect(
        identity=r"(CMT|copper mountain)\b",
        setup=(
            "TRIG:SOUR BUS",
            "DISP:WIND1:ACT",
            "TRIG:SCOP ACT",
            "INIT1:CONT ON",
            "SOUR1:POW:PORT:COUP ON",
            *_PLAIN_SWEEP,
            "FORM:DATA ASC",  # its raw socket carries no binary data
            "CALC1:PAR:COUN {sources}",
        ),
        define=("CALC1:PAR{source}:DEF {parameter}",),  # a trace makes its source port drive
        trigger=("TRIG:SEQ:SING",),
        data=("SENS1:DATA:CORR? {parameter}",),
        axis="SENS1:FREQ:DATA?",
        encoding="text",
    ),
    "librevna": Dialect(
        identity=r"librevna",
        setup=("VNA:SWEEP FREQUENCY", "VNA:SWEEPTYPE LIN", "VNA:ACQ:AVG 1"),
        catalogue="VNA:TRAC:LIST?",
        delete="VNA:TRAC:DEL {trace}",
        define=("VNA:TRAC:NEW {trace}", "VNA:TRAC:PARAM {trace} {parameter}"),
        output_on=(),  # it radiates exactly while it sweeps
        # The leading colons let these stop a GUI before 1.6, which keeps its path between lines.
        output_off=(":DEV:MODE VNA;:VNA:ACQ:STOP",),  # its generator mode radiates too
        output=":VNA:ACQ:RUN?",
        trigger=("VNA:ACQ:STOP", "VNA:ACQ:SINGLE TRUE"),  # a running one would not start again
        finished="VNA:ACQ:FIN?",  # *OPC? does not wait in older versions
        data=("VNA:TRAC:DATA? {trace}",),
        axis=None,
        encoding="groups",
        error_queue=False,
        power="VNA:STIM:LVL",
        if_bandwidth="VNA:ACQ:IFBW",
        start="VNA:FREQ:START",
        stop="VNA:FREQ:STOP",
        points="VNA:ACQ:POINTS",
    ),
}
