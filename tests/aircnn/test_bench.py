"""Each scheme through the link of an impaired simulated bench, after calibration."""

import pytest
import torch

import hil
from hil.calibration import load_twin
from hil.layers.conv import SCHEMES, OtaConv2d
from tests.aircnn.rig import TINY, convolution, draw, error_db
from tests.small import SMALL_BENCH

# A switch makes four transmit antennas of the radio's two channels.
SWITCHED = {
    "antennas.tx_m": {"centre_m": [0.5, -0.4, 0], "count": 4, "step_m": [0.05, 0.1, 0.08]},
    "switches.fan": {"driver": "sim", "side": "tx", "ports": 3},
}
SMALL = TINY | SWITCHED | {"training.epochs": 12, "model.stride": 2, "experiment.digital": False}


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    out = tmp_path_factory.mktemp("aircnn") / "twin"
    overrides = SWITCHED | {"calibration.model": "offset coupling"}
    return hil.calibrate(SMALL_BENCH, 160, overrides=overrides, out=out).path


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_bench_gives_what_its_twin_predicts(scheme, twin, tmp_path):
    overrides = SMALL | {"model.scheme": scheme}
    run = hil.run(
        "aircnn-bench", SMALL_BENCH, twin=twin, overrides=overrides, out=tmp_path, report=False
    )
    accuracy, bench = run["accuracy"], run["bench"]
    assert run["provenance"]["kind"] == "simulated bench"
    assert accuracy["on_the_twin"] > 0.85
    assert accuracy["over_the_air"] == pytest.approx(accuracy["on_the_twin"], abs=0.02)
    assert run["layer"]["bench_kernel_error_db"] < -25
    assert run["schedule"]["carriers"] == 2
    assert "turns" in run["notes"][-1]
    assert 0.5 < bench["estimated_time_s"] / bench["time_s"] < 2


def test_train_with_the_bench_in_the_loop_then_infer(twin, tmp_path):
    steps = {"training.trainer": "physics-aware", "training.bench_steps": 2}
    overrides = SMALL | steps | {"model.scheme": "convsd-miso", "data.test_samples": 100}
    trained = hil.train("aircnn-bench", twin, SMALL_BENCH, overrides=overrides, out=tmp_path / "a")
    assert trained["training"][-1]["surface_writes"] > 0
    run = hil.infer(trained.path, SMALL_BENCH, overrides=SWITCHED, out=tmp_path / "b")
    assert run["accuracy"]["over_the_air"] > 0.75


def test_a_converted_layer_goes_on_the_bench(twin):
    conv, known = convolution("conv2d-miso", 3, 2, dtype=torch.float32), load_twin(twin)
    images = draw(4, 3, 6, 6, dtype=torch.float32)
    layer = OtaConv2d.from_conv(conv, hil.TwinChannel(known), inputs=images)
    with hil.Bench(SMALL_BENCH, SWITCHED) as bench:
        layer.channel = hil.BenchChannel(bench, known)
        outputs = layer(images)
        impulse = torch.zeros(1, 3, 28, 28)
        impulse[..., 4, 4] = 1  # a spike that outweighs the frame's preamble
        assert error_db(layer(impulse) - conv(0 * impulse), conv(impulse) - conv(0 * impulse)) < -15
    assert error_db(outputs, conv(images)) < -20
    outputs.sum().backward()  # it stops at the air, so fine-tuning moves only the receiver
    assert (layer.precoder.grad, bool(layer.combiner.grad.any())) == (None, True)
