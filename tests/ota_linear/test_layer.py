"""`OtaLinear` against the `nn.Linear` that it stands in for."""

import copy
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

from hil import Bench, BenchChannel, OtaLinear, TwinChannel, calibrate_bench
from hil.channels.bench import PhysicsAware
from hil.common.errors import InputError, RunError
from hil.sounding.campaign import CalibrationSettings
from tests.doctor.rig import PAIR, cell_gains, linear_room
from tests.small import SMALL_BENCH

AFFINE = CalibrationSettings(probes=200, model="affine")
UNCOUPLED = {"simulation.surface.coupling_norm": 0}
EXACT = {"candidates": {}}


def twin_of(bench, settings=AFFINE):
    with bench:
        return calibrate_bench(bench, settings)[0]


@pytest.fixture(scope="module")
def twin():
    return twin_of(Bench(PAIR, UNCOUPLED, opening="calibration"))


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def error_db(layer, linear, inputs):
    """Against the products alone, so that the bias flatters nothing."""
    with torch.no_grad():
        error, products = layer(inputs) - linear(inputs), inputs @ linear.weight.T
    return float(20 * torch.log10(error.norm() / products.norm()))


def on_the_twin(linear, twin, **options):
    layer = OtaLinear.from_linear(linear, twin, **options)
    layer.channel = TwinChannel(twin)
    return layer


def test_a_bench_with_new_phases_computes_the_layer(twin):
    linear, inputs = nn.Linear(9, 4), torch.randn(3, 7, 9)
    layer = OtaLinear.from_linear(linear, twin)
    assert torch.equal(layer(inputs), linear(inputs))
    with Bench(PAIR, UNCOUPLED, opening="later") as bench:
        layer.channel = BenchChannel(bench, twin)
        writes = bench.writes
        assert error_db(layer, linear, inputs) < -20
        assert bench.writes - writes >= layer.sent.sum() > 15
        assert not bench.transmitter.radiating
        layer.surfaces.scramble(bench.receiver.world.fixed("test"))
        assert error_db(layer, linear, inputs) > -1  # so the surface did the work


def test_an_array_of_two_bit_cells_uses_one_antenna_pair():
    settings = CalibrationSettings(probes=300, model="affine by state")
    linear, inputs = nn.Linear(8, 3, bias=False), torch.randn(20, 8)
    with Bench(SMALL_BENCH, UNCOUPLED, opening="test") as bench:
        twin, _ = calibrate_bench(bench, settings)
        layer = OtaLinear.from_linear(linear, twin)
        layer.channel = BenchChannel(bench, twin)
        assert error_db(layer, linear, inputs) < -18


def test_a_static_path_beyond_the_surfaces_reach_is_subtracted():
    linear, inputs = nn.Linear(8, 4), torch.randn(20, 8)
    with linear_room(cell_gains(size=1e-4), static=6e-3) as bench:  # 64 cells reach 4e-3
        twin, _ = calibrate_bench(bench, AFFINE)
        layer = OtaLinear.from_linear(linear, twin)
        layer.channel = BenchChannel(bench, twin)
        assert layer.static.any()
        assert error_db(layer, linear, inputs) < -14


@pytest.mark.parametrize("size", [1e-25, 1.0, 1e25])
@pytest.mark.parametrize("shape", [(6,), (1, 6), (5, 2, 6)])
def test_any_shape_and_scale_of_input(twin, shape, size):
    linear, inputs = nn.Linear(6, 8, bias=False), torch.randn(shape)
    outputs = on_the_twin(linear, twin)(size * inputs) / size
    assert outputs.shape == linear(inputs).shape
    assert (outputs - linear(inputs)).norm() < 0.2 * linear(inputs).norm()


@pytest.mark.parametrize("samples", [0, 3])
def test_nothing_to_send_gives_the_bias(twin, samples):
    linear = nn.Linear(6, 2)
    assert torch.equal(
        on_the_twin(linear, twin)(torch.zeros(samples, 6)), linear.bias.repeat(samples, 1)
    )


def test_the_forecast_is_the_error_that_the_twin_gives(twin):
    layer = OtaLinear(40, 10, twin.layout)
    forecast_db, digital = layer.realise(twin), copy.deepcopy(layer)
    layer.channel = TwinChannel(replace(twin, scores=twin.scores.model_copy(update=EXACT)))
    assert error_db(layer, digital, torch.randn(500, 40)) == pytest.approx(forecast_db, abs=2)


def test_huge_weights_on_silent_inputs_cost_neither_time_nor_accuracy(twin):
    linear, power = nn.Linear(12, 4), torch.tensor([1.0] * 8 + [1e-12] * 4)
    linear.weight.data[:, 8:] *= 1000
    layer = on_the_twin(linear, twin, input_power=power)
    assert not layer.sent.view(4, 6)[:, 4:].any()
    assert error_db(layer, linear, torch.randn(50, 12) * power.sqrt()) < -20


def test_gradients_reach_earlier_layers_through_the_twin(twin):
    linear, inputs = nn.Linear(6, 3), torch.randn(8, 6, requires_grad=True)
    layer = OtaLinear.from_linear(linear, twin)
    with Bench(PAIR, UNCOUPLED, opening="later") as bench:
        layer.channel = PhysicsAware(BenchChannel(bench, twin), TwinChannel(twin))
        layer(inputs).sum().backward()
    exact = linear.weight.sum(0).expand(8, 6)
    assert (inputs.grad - exact).norm() < 0.15 * exact.norm()


def test_a_stored_layer_keeps_its_states(twin):
    linear = nn.Linear(6, 3)
    loaded = OtaLinear(6, 3, twin.layout)
    loaded.load_state_dict(OtaLinear.from_linear(linear, twin).state_dict())
    loaded.channel = TwinChannel(twin)
    assert error_db(loaded, linear, torch.randn(30, 6)) < -20


def test_what_would_give_a_wrong_result_is_refused(twin):
    layer = OtaLinear(6, 3, twin.layout)
    layer.channel = TwinChannel(twin)
    with pytest.raises(InputError, match="call realise"):
        layer(torch.ones(6))
    layer.realise(twin)
    for inputs, cause in [
        (torch.ones(2, 3), r"\[\.\.\., 6\]"),
        (torch.ones(6) * 1j, "real floats"),
        (torch.full((6,), torch.nan), "finite"),
    ]:
        with pytest.raises(InputError, match=cause):
            layer(inputs)
    layer.weight.data *= 0
    with pytest.raises(InputError, match="weights have changed"):
        layer(torch.ones(6))
    with pytest.raises(InputError, match="not all zero"):
        layer.realise(twin)
    with pytest.raises(InputError, match="limit"):
        OtaLinear(10**5, 10**5, twin.layout)


def test_a_twin_that_cannot_carry_weights_is_refused(twin):
    linear = nn.Linear(6, 3)
    with pytest.raises(InputError, match="phase"):
        on_the_twin(linear, replace(twin, references=replace(twin.references, phase="per tone")))
    poor = twin.scores.model_copy(update={"candidates": {twin.scores.model: -1.0}})
    with pytest.raises(RunError, match="cannot carry weights"):
        on_the_twin(linear, replace(twin, scores=poor))


def test_the_example():
    main = runpy.run_path(Path(__file__).parents[2] / "examples" / "ota_linear_layer.py")["main"]
    digital, over_the_air = main(PAIR)
    assert digital > 0.95
    assert over_the_air > digital - 0.02


def test_zeros_take_no_air_time(twin):
    linear, inputs = nn.Linear(60, 8), torch.randn(200, 60)
    inputs[torch.rand(200, 60) > torch.linspace(0, 0.2, 60)] = 0
    layer, air, sizes = OtaLinear.from_linear(linear, twin), TwinChannel(twin), []

    def counting(states, symbols):
        sizes.append(symbols.numel())
        return air(states, symbols)

    counting.layout, layer.channel = air.layout, counting
    assert error_db(layer, linear, inputs) < -20
    assert sum(sizes) < 0.4 * 200 * layer.sent.sum()
