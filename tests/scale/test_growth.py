"""Memory that must not grow, and sizes that are refused."""

import tracemalloc

import numpy as np
import pytest
import torch

import hil
from benchmarks.instant import instant_bench
from benchmarks.scale import repeated_test_set, stack_settings
from hil.calibration.fitting.data import Part, parts
from hil.calibration.fitting.selection import MAX_AFFINE_VALUES
from hil.calibration.measurements import Measurements
from hil.calibration.states import states_of
from hil.common.errors import InputError
from hil.loop.plan import Plan
from hil.loop.scoring import score
from hil.sounding.designs import design
from hil.training.trainers import train_on_model
from tests.scale.watch import Largest
from tests.small import SMALL_BENCH


def plan_of(overrides):
    return Plan.make("minn-fading", None, overrides, None, "cpu")


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def train(plan):
    system, channel = plan.new_system(plan.layout), plan.fading("training")
    with Largest() as largest:
        train_on_model(system, channel, plan.task.train, plan.experiment.file.training)
    return largest.values


def test_a_256x256x5_step_makes_nothing_larger_than_a_few_values_a_cell():
    plan = plan_of(stack_settings(256) | {"training.epochs": 1, "data.train_samples": 128})
    assert train(plan) <= 4 * 5 * 256**2


def test_a_journal_takes_no_memory_for_each_probe(tmp_path):
    with instant_bench() as bench:
        codes, sound = bench.layout.random_codes(3000, np.random.default_rng(0))["ris"], hil.sound
        sound(bench, codes[:100])
        few, many = (
            peak_bytes(lambda n=n: sound(bench, codes[:n], tmp_path / str(n))) for n in (1000, 3000)
        )
    assert (many - few) / 2000 < 32  # a probe is 1,016 bytes


def test_measurements_check_their_arrays_without_copying_them():
    with instant_bench() as bench:
        layout = bench.layout
    codes = layout.random_codes(5000, np.random.default_rng(0))
    response = np.full((5000, *layout.shape), 1, np.complex64)
    assert peak_bytes(lambda: Measurements(layout, codes, response)) < 100_000
    assert len(Measurements(layout, codes, response * 1e38)) == 5000
    response[7, 3] = np.nan
    with pytest.raises(InputError, match=r"response at \[7, 3, 0, 0\] is not finite"):
        Measurements(layout, codes, response)
    with pytest.raises(InputError, match="codes name the surfaces"):
        Measurements(layout, codes | {"other": codes["ris"]}, response)
    codes["ris"][9, 0, 1, 2] = 4
    with pytest.raises(InputError, match=r"code 4 at \[9, 0, 1, 2\]"):
        Measurements(layout, codes, response)


def test_ten_times_the_test_set_makes_no_larger_tensor():
    plan, largest = plan_of({"inference.batch_size": 150}), []
    system, channel = plan.new_system(plan.layout), plan.fading("test")
    for longer in (repeated_test_set(plan, 1), repeated_test_set(plan, 10)):
        with Largest() as watch:
            assert score(system, channel, longer).samples == len(longer.task.test)
        largest.append(watch.values)
    assert largest[0] == largest[1]


@pytest.mark.parametrize(("fresh", "states"), [(True, 1), (True, 100), (False, 100)])
def test_a_large_fading_batch_is_answered_in_pieces(fresh, states):
    plan = plan_of(stack_settings(96, 1) | {"fading.fresh": fresh, "fading.ricean_k_db": 200})
    model, generator = plan.fading("test").model, torch.Generator().manual_seed(0)
    chosen = states_of(plan.layout.random_codes(states, np.random.default_rng(0)), plan.layout)
    with torch.no_grad(), Largest() as largest:
        pieces = model(chosen, 100, generator)
    assert largest.values < 100 * 4 * 96**2
    torch.testing.assert_close(pieces, model(chosen, 100, generator), atol=1e-4, rtol=0)


def test_fresh_fades_on_a_huge_stack_are_refused_before_they_are_drawn():
    plan = plan_of(stack_settings(128) | {"fading.fresh": True, "training.batch_size": 1024})
    system, channel = plan.new_system(plan.layout), plan.fading("training")
    with Largest() as largest, pytest.raises(InputError, match=r"lower training\.batch_size"):
        train_on_model(system, channel, plan.task.train, plan.experiment.file.training)
    assert largest.values < 2**20


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (stack_settings(513), "512"),
        (stack_settings(8, 17), "16"),
        (stack_settings(512, 16) | {"fading.antennas.tx_m": [[1, 0, 0]] * 64}, "field values"),
        ({"training.batch_size": 2**16 + 1}, "training.batch_size"),
        ({"inference.batch_size": 2**20 + 1}, "inference.batch_size"),
    ],
)
def test_a_run_past_a_limit_is_refused_before_it_starts(tmp_path, overrides, cause):
    with Largest() as largest, pytest.raises(InputError, match=cause):
        hil.run("minn-fading", overrides=overrides, out=tmp_path / "run")
    assert largest.values == 0
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "overrides", [{"surfaces.ris.rows": 30, "surfaces.ris.cols": 30}, {"link.tones": 256}]
)
def test_more_probes_than_a_fit_takes_are_refused_before_sounding(tmp_path, overrides):
    with pytest.raises(InputError, match="pass the limit of a fit"):
        hil.calibrate(SMALL_BENCH, 200_000, overrides=overrides, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_most_probes_that_a_design_allows_are_within_the_limit_of_the_fit():
    with instant_bench() as bench:
        layout = bench.layout
    with pytest.raises(InputError, match="which is") as refusal:
        design(layout, 10**6, "random", 0)
    most = int(str(refusal.value).partition("which is ")[2].split()[0])
    trained = (parts(most) == Part.TRAIN).sum() + 48  # with the repeats
    assert 0.999 < trained * 484 / MAX_AFFINE_VALUES <= 1
