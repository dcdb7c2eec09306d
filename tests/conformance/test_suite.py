"""The suite must catch the mistakes that driver authors make."""

import functools

import numpy as np
import pytest

from hil.bench import Bench
from hil.drivers.conformance import Subject, verify
from hil.drivers.contracts import Capture
from tests.conformance.test_drivers import ANALYZER, SWITCH, observer


def clips(surface):
    write = surface.write
    surface.write = lambda codes: write(np.clip(codes, 0, 1))


def transposes(surface):
    write = surface.write
    surface.write = lambda codes: write(np.swapaxes(codes, 1, 2))


def latches_early(surface):
    surface.stage = surface.write


def trusts_its_board(surface):
    surface.check = lambda: True


def stays_on(radio):
    radio.mute = lambda: None


def returns_the_last_buffer(radio):
    capture, queued = radio.capture, {}

    def late(count):
        fresh = capture(count)
        stale, queued[count] = queued.get(count, fresh), fresh
        return stale

    radio.capture = late


def returns_counts(radio):
    capture = radio.capture
    radio.capture = lambda count: Capture(capture(count).samples * 2048)


def never_triggers(analyzer):
    sweep = functools.cache(lambda points, sweep=analyzer.sweep: sweep(points))
    analyzer.sweep = lambda frequencies_hz: sweep(tuple(frequencies_hz))


def counts_from_one(switch):
    select = switch.select
    switch.select = lambda port: select(max(port - 1, 0))


@pytest.mark.parametrize(
    ("name", "mistake", "check"),
    [
        ("ris", clips, "refuses_bad_codes"),
        ("ris", transposes, "latches_codes"),
        ("ris", latches_early, "stages_without_latching"),
        ("ris", trusts_its_board, "notices_a_reset"),
        ("sdr", stays_on, "mutes"),
        ("sdr", returns_the_last_buffer, "captures_afresh"),
        ("sdr", returns_counts, "captures"),
        ("vna", never_triggers, "sweeps"),
        ("fan", counts_from_one, "selects_ports"),
    ],
)
def test_a_mistake_fails_the_check_that_names_it(name, mistake, check):
    device = Bench("sim-ris", ANALYZER | SWITCH, opening="conformance").devices[name]
    subject = Subject(device, 5.53e9, observer(device), lambda: device.write(np.zeros((1, 16, 16))))
    mistake(device)
    with pytest.raises(AssertionError, match=f"\n{check}: AssertionError"):
        verify(subject)


def test_an_object_that_is_no_driver_is_refused():
    with pytest.raises(AssertionError, match="none of the contracts"):
        verify(Subject(object(), 5.53e9))
