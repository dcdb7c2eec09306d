"""Each trainer, with the hardware in the loop."""

import itertools

import numpy as np
import pytest
import torch

import hil
from hil.calibration import load_twin
from hil.calibration.states import states_of
from hil.channels.bench import PhysicsAware
from hil.channels.seam import through
from hil.common.errors import InputError
from tests.small import SMALL_BENCH, SMALL_EXPERIMENT

MOVED = {"simulation.room.moved_scatterers": 4}
PLAIN = {"experiment.controls": [], "experiment.digital": False, "inference.max_recalibrations": 0}


def from_a_wrong_twin(small_run, out, **training):
    settings = MOVED | PLAIN | {f"training.{key}": value for key, value in training.items()}
    return hil.run(
        SMALL_EXPERIMENT,
        SMALL_BENCH,
        twin=small_run.path,
        overrides=settings,
        out=out,
        report=False,
    )


@pytest.fixture(scope="module")
def unaided(small_run, tmp_path_factory):
    return from_a_wrong_twin(small_run, tmp_path_factory.mktemp("unaided"))["accuracy"][
        "over_the_air"
    ]


@pytest.mark.parametrize("trainer", ["physics-aware", "spsa", "fine-tune"])
def test_bench_steps_mend_a_wrong_twin(trainer, small_run, unaided, tmp_path):
    run = from_a_wrong_twin(small_run, tmp_path, trainer=trainer, bench_steps=120)
    assert unaided < 0.7
    assert run["accuracy"]["over_the_air"] > 0.9
    assert not run["drift"]["stale"]
    effort = run["training"][-1]
    assert effort["trainer"] == trainer
    assert 0 < effort["surface_writes"] <= run["bench"]["stages"]["train"]["surface_writes"]
    assert 0 < effort["bench_time_s"] < run["bench"]["time_s"]


def focus(small_run, out, **settings):
    chosen = {"model.rx_port": 0, "model.tx_port": 0} | {
        k.replace("__", "."): v for k, v in settings.items()
    }
    run = hil.run(
        "focus", SMALL_BENCH, twin=small_run.path, overrides=chosen, out=out, report=False
    )
    return run["power_db"]["over_the_air"] - run["power_db"]["scrambled"]


@pytest.mark.parametrize(
    ("trainer", "steps", "gain_db"),
    [
        ("greedy", 216, 10),
        ("conditional-mean", 400, 3),
        ("spsa", 300, 6),
        ("physics-aware", 60, 10),
    ],
)
def test_focusing_from_random_codes(trainer, steps, gain_db, small_run, tmp_path):
    found_db = focus(
        small_run,
        tmp_path,
        training__trainer=trainer,
        training__bench_steps=steps,
        training__epochs=0,
        training__polish_sweeps=0,
    )
    assert found_db > gain_db


def test_nulling(small_run, tmp_path):
    assert focus(small_run, tmp_path, model__goal="null") < -10


def test_focus_finds_the_best_of_all_patterns(tmp_path):
    tiny = {"surfaces.ris.rows": 2, "surfaces.ris.cols": 4, "surfaces.ris.bits": 1}
    tiny |= {"radios.sdr.tx_gain_db": 0, "simulation.surface.stuck_fraction": 0}
    run = hil.run("focus", "sim-ris", overrides=tiny, out=tmp_path, report=False)
    every = np.array(list(itertools.product([0, 1], repeat=8))).reshape(-1, 1, 2, 4)
    with hil.Bench("sim-ris", tiny) as bench:
        power = np.mean(np.abs(hil.sound(bench, every).response) ** 2, axis=(1, 2, 3))
    assert run["power_db"]["over_the_air"] == pytest.approx(10 * np.log10(power.max()), abs=0.5)


def test_fine_tuning_needs_a_decoder():
    with pytest.raises(InputError, match="no decoder"):
        hil.run("focus", overrides={"training.trainer": "fine-tune"})


@pytest.fixture
def air(small_run):
    with hil.Bench(SMALL_BENCH, opening="seam") as bench:
        yield hil.BenchChannel(bench, load_twin(small_run.path))


def test_a_reopened_bench_and_its_twin_agree_on_states_that_differ_by_block(air):
    codes = air.layout.random_codes(5, np.random.default_rng(0))
    states = states_of(codes, air.layout)
    symbols = (
        torch.randn(5, 30, 2, 2, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
        / 2
    )
    received, expected = air(states, symbols), through(air.twin.model(states), symbols)
    assert (received - expected).abs().square().mean() < 0.05 * expected.abs().square().mean()
    assert not air.bench.transmitter.radiating


def test_physics_aware_takes_values_from_the_bench_and_gradients_from_the_twin(air):
    twin = hil.TwinChannel(air.twin)
    states = states_of(air.layout.random_codes(1, np.random.default_rng(0)), air.layout)
    symbols = torch.full((1, 4, 2, 2), 0.5 + 0j, requires_grad=True)
    writes = air.bench.writes
    (mixed,) = torch.autograd.grad(PhysicsAware(air, twin)(states, symbols).real.sum(), symbols)
    (modelled,) = torch.autograd.grad(twin(states, symbols).real.sum(), symbols)
    assert torch.equal(mixed, modelled)
    assert air.bench.writes > writes


def test_the_bench_enforces_the_power_limit(air):
    states = states_of(air.layout.random_codes(1, np.random.default_rng(0)), air.layout)
    with pytest.raises(InputError, match="mean power is 2"):
        air(states, torch.ones(1, 4, 2, 2, dtype=torch.complex64))


def test_focus_reports_the_power_that_was_received(small_run, tmp_path):
    def power_db(gain_db):
        settings = {"radios.sdr.tx_gain_db": gain_db, "experiment.controls": []}
        settings |= {"training.epochs": 50, "training.polish_sweeps": 0}
        out = tmp_path / str(gain_db)
        run = hil.run("focus", SMALL_BENCH, twin=small_run.path, overrides=settings, out=out)
        return run["power_db"]["over_the_air"]

    assert power_db(-15) - power_db(-25) == pytest.approx(10, abs=0.3)
