"""The doctor on a bench with a meter, and on surfaces alone."""

import re

import pytest

from hil.bench import Bench
from hil.doctor import diagnose
from hil.emulate import Emulation
from tests.doctor.rig import faults, only
from tests.meters.rig import FOREIGN, SMALL, room


def bench_with(changes=None, wrap=None):
    """A simulated bench whose meter's readings pass through `wrap(bench, read)`."""
    bench = Bench(SMALL, changes, opening="test", room=room)
    if wrap:
        bench.meter.read = wrap(bench, bench.meter.read)
    return bench


def max_hold(bench, read):
    seen = []
    return lambda: seen.append(read()) or max(seen)


def two_behind(bench, read):
    queue = [-100.0, -100.0]
    return lambda: queue.append(read()) or queue.pop(0)


@pytest.mark.parametrize("changes", [{}, FOREIGN])
def test_a_sound_bench_passes(changes):
    diagnosis = diagnose("sim-meter", changes)
    assert [f for f in diagnosis.findings if f.status != "ok"] == []
    checks = {finding.check for finding in diagnosis.findings}
    assert checks >= {"freshness", "effect", "settling", "level", "repeatability"}
    assert ("muting" in checks) == (not changes)
    assert "turntable" in [finding.subject for finding in diagnosis.of("answers")]
    assert only(diagnosis, "repeatability").values["scatter_db"] == pytest.approx(0.1, rel=0.5)


def test_surfaces_alone():
    diagnosis = diagnose(SMALL, FOREIGN | {"meters": {}})
    assert diagnosis.ok
    assert [f.check for f in diagnosis.findings] == ["answers", "write rate", "instrument"]


@pytest.mark.parametrize(
    ("changes", "wrap", "fault", "cure"),
    [
        ({}, max_hold, ("freshness", "ear"), "max-hold"),
        (FOREIGN, max_hold, ("freshness", "ear"), "max-hold"),
        ({}, two_behind, ("freshness", "ear"), "averaging"),
        (FOREIGN, two_behind, ("freshness", "ear"), "averaging"),
        ({"simulation.meter.floor_dbm": -55}, None, ("muting", "tone"), "power_dbm"),
        ({"simulation.surface.settling_s": 0.02}, None, ("settling", "ris"), "settle_s"),
        (FOREIGN | {"simulation.surface.settling_s": 0.05}, None, ("freshness", "ear"), "settle_s"),
    ],
)
def test_a_fault_is_named(changes, wrap, fault, cure):
    diagnosis = diagnose(bench_with(changes, wrap))
    assert faults(diagnosis) == [fault]
    assert cure in diagnosis.failures[0].advice


def test_a_generator_that_stays_on_and_a_dead_surface():
    bench = bench_with()
    bench.source.mute = lambda: None
    assert faults(diagnose(bench)) == [("muting", "tone")]
    dead = {"simulation.surface.stuck_fraction": 1}
    for changes in (dead, dead | FOREIGN):
        assert faults(diagnose(SMALL, changes)) == [("effect", "ris")]


def test_a_noisy_meter_is_blamed_before_the_surface():
    diagnosis = diagnose(bench_with({"simulation.meter.noise_db": 1}))
    assert only(diagnosis, "repeatability").status == "warning"
    assert only(diagnosis, "effect").advice.startswith("the meter's scatter")


@pytest.mark.parametrize(
    ("habit", "key"), [({"behind": 1}, "discard"), ({"update_s": 0.01}, "wait_s")]
)
def test_the_cure_for_a_stale_query_meter_works(habit, key):
    with Emulation(SMALL, {"emulation.ear": {"driver": "query", **habit}}) as emulation:
        diagnosis = diagnose(emulation.document)
        assert faults(diagnosis) == [("freshness", "ear")]
        value = re.search(rf"meters.ear.{key} = ([\d.]+)", diagnosis.failures[0].advice)[1]
        with Bench(emulation.document, {f"meters.ear.{key}": float(value)}) as bench:
            bench.source.transmit()
            on_dbm = bench.meter.read()
            bench.mute()
            assert bench.meter.read() < on_dbm - 10
