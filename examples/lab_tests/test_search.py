"""A lab's own search for a strong pattern, and its tests. Run `pytest` in this folder."""

import numpy as np
import pytest

import hil


def powers(bench: hil.Bench, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Random patterns, and the power that each gives."""
    measured = hil.sound(bench, bench.layout.random_codes(count, np.random.default_rng(seed)))
    (codes,) = measured.codes.values()
    return codes, np.mean(np.abs(measured.response) ** 2, axis=(1, 2, 3))


def gain_of_search_db(bench: hil.Bench, count: int) -> float:
    """How much the best of `count` patterns beats their mean, when all are measured again."""
    codes, first = powers(bench, count, seed=0)
    again_codes, again = powers(bench, count, seed=0)
    best = (again_codes == codes[first.argmax()]).all(axis=(1, 2, 3))
    return float(10 * np.log10(again[best].mean() / again.mean()))


def test_the_search_finds_a_stronger_pattern(bench: hil.Bench) -> None:
    assert gain_of_search_db(bench, 40) > 1


@pytest.mark.bench("sim-ris", {"simulation.surface.stuck_fraction": 1})
def test_a_dead_surface_gives_no_gain(bench: hil.Bench) -> None:
    assert abs(gain_of_search_db(bench, 40)) < 0.5


@pytest.mark.bench("lab.toml", {"emulation.ris.faults": {"reboot": [12], "garble": [40]}})
def test_the_search_survives_a_bad_night_on_our_drivers(bench: hil.Bench) -> None:
    assert bench.provenance["kind"] == "simulated bench (emulated instruments)"
    assert gain_of_search_db(bench, 24) > 1
