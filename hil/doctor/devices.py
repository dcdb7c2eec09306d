"""Who answers, and how fast the boards take patterns."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from hil.bench import Bench
from hil.bench.lock import owning
from hil.common.errors import MetahilError
from hil.common.layout import take
from hil.common.seeds import stream
from hil.common.signals import exiting_on_termination
from hil.doctor.findings import Finding
from hil.doctor.meter import random_patterns, waiting
from hil.drivers.pausing import silent_while_stopped
from hil.drivers.surfaces.board import MayOverrun

UNRELIABLE = (
    "a board reset, or its line garbled or lost a reply. A weak supply is the usual cause, as the "
    "load changes with the pattern: power the board externally, and try a shorter cable and no hub"
)
_WRITES = 50
_WRITING_S = 3.0
_SLOW_HZ = 20.0


def answers(bench: Bench) -> list[Finding]:
    """What the devices of an open bench say they are."""
    return [_answered(name, identity) for name, identity in bench.identities.items()]


def roll_call(bench: Bench, failure: MetahilError) -> list[Finding]:
    """After the bench failed to open: the other devices one by one, so that all faults show."""
    found = [*answers(bench), *_one_by_one(bench)]
    if all(finding.status == "ok" for finding in found):
        found.append(_unusable(bench.name, failure))
    return found


def write_rate(bench: Bench, name: str) -> Finding:
    """One surface's confirmed writes a second, without settling, and whether it kept them all."""
    codes, clock = random_patterns(bench, _WRITES, stream(0, "doctor", name)), bench.clock
    with waiting(bench, 0.0):
        bench.write(state := take(codes, 0))
        bench.check()  # opening a port can reset a board, so the first write may need a retry
        writes, started_s = bench.writes, clock.now_s()
        for pattern in codes[name][1:]:
            bench.write(state | {name: pattern})
            if clock.now_s() - started_s > _WRITING_S:
                break
    rate_hz = (bench.writes - writes) / max(clock.now_s() - started_s, 1e-6)
    held = bench.check()
    result = f"{rate_hz:,.{int(rate_hz < 10)}f} patterns a second" + ", with faults" * (not held)
    slow = (
        f"a thousand probes will take over {1000 / max(rate_hz, 1e-6):.0f} s. The line is the "
        "usual limit: raise the baud rate, choose a denser encoding, or cut the USB latency"
    )
    finding = Finding("write rate", name, result, {"rate_hz": rate_hz})
    unreliable = with_overrun_advice(bench, name, UNRELIABLE)
    return finding.judged(unreliable, failed=not held).judged(slow, warning=rate_hz < _SLOW_HZ)


def with_overrun_advice(bench: Bench, name: str, advice: str) -> str:
    """`advice`, and how to send in chunks if the surface's frames may overrun its buffer."""
    surface = bench.surfaces[name]
    if isinstance(surface, MayOverrun) and surface.overrun_advice:
        return f"{advice}. {surface.overrun_advice}"
    return advice


def _one_by_one(bench: Bench) -> Iterator[Finding]:
    for kind, name, table in bench.file.devices():
        if name in bench.identities:
            continue
        device = bench.devices[name]
        try:
            # The lock comes first: opening a radio that another run holds would silence it.
            with (
                exiting_on_termination(),
                owning([(kind, name, table)]),
                silent_while_stopped([device]),
                closing(device),
            ):
                device.open()
                bench.identities[name] = dict(device.identity())
        except MetahilError as error:
            yield _unusable(name, error)
        else:
            yield _answered(name, bench.identities[name])


def _answered(name: str, identity: Mapping[str, str]) -> Finding:
    words = ", ".join(v if key == "model" else f"{key} {v}" for key, v in identity.items())
    return Finding("answers", name, words, dict(identity))


def _unusable(name: str, error: MetahilError) -> Finding:
    advice = str(error).removeprefix(f"{name}: ")
    return Finding("answers", name, "it cannot be opened").judged(advice, failed=True)
