"""What each family of spectrum analyzers calls the steps of a zero-span sweep on trace 1."""

from dataclasses import dataclass
from typing import Literal

SpectrumDialectName = Literal["rs", "keysight", "rigol", "siglent"]


@dataclass(frozen=True)
class SpectrumDialect:
    """One family's commands. Those that all four share are in the driver."""

    identity: str  # a pattern for the reply to *IDN?
    setup: tuple[str, ...]  # a detector that does not favour peaks, and no earlier sweep kept
    trace_mode: str
    trace: str = "TRAC:DATA? TRACE1"
    bandwidth: str = "BAND"
    reference_level: str = "DISP:WIND:TRAC:Y:RLEV"
    overload: tuple[str, int] | None = None  # a status query, and its bits that mean an overload
    # Without this, neither an error queue nor a wait in *OPC? is relied on.
    synchronous: bool = True


SPECTRUM_DIALECTS: dict[SpectrumDialectName, SpectrumDialect] = {
    "rs": SpectrumDialect(
        identity=r"rohde.*,\s*(FS[LPQUVW]|FP[LS])",
        setup=("ABOR", "DET RMS", "SWE:COUN 1", "SWE:POIN 201"),
        trace_mode="DISP:TRAC:MODE",
        overload=("STAT:QUES:POW:COND?", 0b1101),
    ),
    "keysight": SpectrumDialect(
        identity=r"(keysight|agilent).*,\s*N90[0-4]",
        setup=(
            "ABOR",
            "DET:TRAC1 AVER",
            "AVER:TYPE RMS",  # or that detector would average decibels
            "AVER:STAT OFF",
            "TRAC1:UPD ON",
            "SWE:POIN 201",
        ),
        trace_mode="TRAC1:TYPE",
        overload=("STAT:QUES:INT:COND?", 0b110000),
    ),
    "rigol": SpectrumDialect(
        identity=r"rigol.*,\s*(DSA|RSA[35])",
        setup=("DET:FUNC SAMP", "SWE:COUN 1"),
        trace_mode="TRAC1:MODE",
        synchronous=False,
    ),
    "siglent": SpectrumDialect(
        identity=r"siglent.*,\s*(SSA|SVA)",
        setup=("DET:TRAC1 SAMP", "SWE:COUN 1"),
        trace_mode="TRAC1:MODE",
        trace="TRAC:DATA? 1",
        bandwidth="BWID",
        synchronous=False,
    ),
}
