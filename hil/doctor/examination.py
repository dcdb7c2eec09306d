"""The order of the checks."""

from collections.abc import Iterator
from contextlib import ExitStack

from hil import config
from hil.bench import Bench
from hil.common.errors import MetahilError, RunError
from hil.common.progress import log
from hil.common.threads import one_blas_thread
from hil.doctor import devices, levels, phase, power, surfaces
from hil.doctor.findings import Diagnosis, Finding
from hil.doctor.meter import Meter, waiting
from hil.link.reading import FrameError
from hil.link.session import Instrument
from hil.sounding.instrument import instruments


def diagnose(bench: config.Source | Bench, overrides: config.Overrides | None = None) -> Diagnosis:
    """Open a bench, examine it, and close it. Only a wrong bench file raises an error."""
    if not isinstance(bench, Bench):
        bench = Bench(bench, overrides, opening="doctor")
    elif overrides:
        raise TypeError("a Bench already has its settings; give it the overrides")
    findings: list[Finding] = []
    with ExitStack() as opened:
        try:
            opened.enter_context(bench)
        except MetahilError as error:
            findings += devices.roll_call(bench, error)
        else:
            findings += devices.answers(bench)
            try:
                with opened.pop_all(), one_blas_thread():
                    for finding in _examine(bench):  # one by one, so that an error loses none
                        findings.append(finding)
            except RunError as error:
                stopped = Finding("completion", bench.name, "the checks stopped early")
                findings.append(stopped.judged(str(error), failed=True))
    return Diagnosis(tuple(findings), bench.provenance, bench.elapsed_s)


def _examine(bench: Bench) -> Iterator[Finding]:
    log.info("Writing patterns")
    for name in bench.surfaces:
        yield devices.write_rate(bench, name)
    for instrument in instruments(bench):
        log.info("Measuring through the %s", instrument)
        yield from _through(bench, instrument)
        bench.mute()
    if not instruments(bench):
        yield Finding("instrument", bench.name, "none, so nothing shows that the cells switch")
    if not bench.check():
        lost = Finding("boards", ", ".join(bench.surfaces), "a pattern was lost during the checks")
        yield lost.judged(devices.UNRELIABLE, failed=True)


def _through(bench: Bench, instrument: Instrument) -> Iterator[Finding]:
    # Until the settling time is known, the file's own may spoil every other check.
    patient_s = max(surfaces.PATIENT_S, *(s.settle_s for s in bench.surfaces.values()))
    floor_db = None
    if instrument == "meter":  # stale readings would pass for a surface that does nothing
        steps = power.LevelSteps(bench)
        with waiting(bench, patient_s):
            stepped = list(steps.findings())
        yield from stepped
        if any(finding.status == "failed" for finding in stepped):
            return
        floor_db = steps.floor_db
    try:
        with waiting(bench, patient_s):
            meter = Meter(bench, instrument)
    except FrameError as error:
        yield levels.no_signal(bench, instrument, error)
        return
    moving, unsteady = True, False
    if instrument == "meter":
        with waiting(bench, patient_s):
            *_, repeats = found = list(power.levels(meter, floor_db))
        yield from found
        unsteady = repeats.status != "ok"
    for name in bench.surfaces:
        effects = list(surfaces.effects(meter, name, patient_s))
        yield from map(power.with_noise_advice, effects) if unsteady else effects
        if all(finding.status == "failed" for finding in effects):
            moving = False
            continue
        yield (settled := surfaces.settling(meter, name))
        patient_s = max(patient_s, settled.values["settling_s"] or 0)
    with waiting(bench, patient_s):
        yield from levels.levels(meter, moving)
        if instrument != "meter":
            yield from phase.coherence(meter)
