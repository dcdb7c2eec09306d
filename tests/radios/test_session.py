"""Sounding through emulated radios, against the room's true response."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from hil import config
from hil.bench import Bench
from hil.common.errors import RunError
from hil.common.layout import take
from hil.emulate import Emulation
from hil.link.session import Session, Shot

PROBES = 16


def two_devices(reference):
    document = config.read("sim-ris", "bench")
    tables = copy.deepcopy(document.tables)
    radio = tables["radios"].pop("sdr")
    tables["radios"] = {"out": radio | {"rx": 0}, "in": radio | {"tx": 0, "rx": 1 + reference}}
    tables["antennas"]["reference_channel"] = reference
    return replace(document, tables=tables)


def sound(source, check=lambda session, codes: None):
    """The coherence, and the measured and true responses `[probes, tones, rx, tx]`."""
    with Emulation(source) as emulation:
        with Bench(emulation.document) as bench:
            rng = np.random.default_rng(0)
            codes = {
                name: rng.integers(spec.levels, size=(PROBES, *spec.shape))
                for name, spec in bench.layout.surfaces.items()
            }
            states = [take(codes, index) for index in range(PROBES)]
            session = Session(bench, {name: array[:4] for name, array in codes.items()})
            measured = np.array([r.response for r in session.run(map(Shot, states))])
            assert not emulation.radiating
            assert bench.provenance["kind"] == "simulated bench (emulated instruments)"
            check(session, states[0])
        assert not emulation.radiating
        world = emulation.world
        true = [world.room.response(s, bench.grid.offsets_hz, world._age_s) for s in states]
    return session.link.coherence, measured, np.array(true)


def error_db(measured, true):
    """Over the varying part, once each tone and port has its own gain and leakage."""
    measured, true = measured - measured.mean(axis=0), true - true.mean(axis=0)
    gain = (measured * true.conj()).sum(axis=0) / (np.abs(true) ** 2).sum(axis=0)
    error = np.mean(np.abs(measured - gain * true) ** 2)
    return 10 * np.log10(error / np.var(measured, axis=0).mean())


@pytest.mark.parametrize("bench", ["sim-ris", "sim-stack"])
def test_one_device_shares_its_clock(bench):
    coherence, measured, true = sound(bench)
    assert coherence == "shared clock"
    assert error_db(measured, true) < -28


def test_two_devices_take_their_phase_from_a_reference_channel():
    coherence, measured, true = sound(two_devices(reference=True))
    assert coherence == "reference channel"
    assert error_db(measured, true) < -28


def test_two_free_devices_measure_power_and_refuse_symbols():
    def refuses_symbols(session, codes):
        with pytest.raises(RunError, match="no common phase"):
            list(session.run([Shot(codes, np.ones((2, 4, 1)))]))

    coherence, measured, true = sound(two_devices(reference=False), refuses_symbols)
    assert coherence == "none"
    assert error_db(np.abs(measured), np.abs(true)) < -20
