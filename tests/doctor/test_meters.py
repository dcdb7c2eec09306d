"""The doctor on a bench with a meter, and on surfaces alone."""

import re

import pytest

from hil.bench import Bench
from hil.doctor import diagnose
from hil.drivers.instruments.polled import PolledMeter, PolledSettings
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
    ("changes", "wrap", "fault", "words"),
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
def test_a_fault_is_named(changes, wrap, fault, words):
    diagnosis = diagnose(bench_with(changes, wrap))
    assert faults(diagnosis) == [fault]
    assert words in diagnosis.failures[0].advice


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


def cure(diagnosis, key):
    assert faults(diagnosis) == [("freshness", "ear")]
    return float(re.search(rf"meters.ear.{key} = ([\d.]+)", diagnosis.failures[0].advice)[1])


def test_the_cure_for_a_query_meter_that_is_one_behind_works():
    with Emulation(SMALL, {"emulation.ear": {"driver": "query", "behind": 1}}) as emulation:
        discard = cure(diagnose(emulation.document), "discard")
        assert discard == 1
        with Bench(emulation.document, {"meters.ear.discard": discard}) as bench:
            bench.source.transmit()
            on_dbm = bench.meter.read()
            bench.mute()
            assert bench.meter.read() < on_dbm - 10


@pytest.mark.parametrize("lag_s", [0.05, 1.5])
def test_the_cure_for_a_meter_that_lags_in_time_works(lag_s, monkeypatch):
    def lagging(wait_s):
        bench = bench_with()
        sleep, level_dbm, past = bench.clock.sleep, bench.meter.level_dbm, [(-99.0, -100.0)]

        def passing(duration_s):
            past.append((bench.clock.now_s(), level_dbm()))
            sleep(duration_s)

        class Late(PolledMeter):
            open = close = identity = dict

            def _ask(self):
                passing(0.02)
                then_s = bench.clock.now_s() - lag_s
                return next(dbm for time_s, dbm in reversed(past) if time_s <= then_s), ""

        bench.clock.sleep = passing
        monkeypatch.setattr("hil.drivers.instruments.polled.time", bench.clock)
        bench.meter = bench.devices["ear"] = Late("ear", PolledSettings(wait_s=wait_s), 0.0)
        bench.meter._is_open = True
        return diagnose(bench)

    wait_s = cure(lagging(None), "wait_s")
    assert lag_s - 0.02 <= wait_s < 5 * lag_s
    assert lagging(wait_s).ok
