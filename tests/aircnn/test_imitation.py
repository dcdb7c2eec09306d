"""Problem 1 against closed forms and a general optimiser, and on a pretrained network."""

import math
import runpy
from pathlib import Path

import pytest
import torch

from hil.layers.conv import SCHEMES, OtaConv2d, ricean_channel
from tests.aircnn.rig import convolution, draw, error_db

EXAMPLE = Path(__file__).parents[2] / "examples" / "ota_convolution.py"


def test_the_papers_power_is_that_of_unit_links_and_unit_noise():
    channel = ricean_channel(16, cells=200, surfaces=2, p_max_db=7, ricean_k_db=-10)
    states = OtaConv2d(1, 50, 1, channel.layout, continuous=True).surfaces()
    snr = channel.response(states).detach().abs().square().mean() / channel.noise_power
    assert 10 * math.log10(snr) == pytest.approx(7 + 10 * math.log10(200), abs=0.3)


@pytest.mark.parametrize("surfaces", [1, 2, 5])
def test_each_line_of_sight_adds_one_to_the_rank(surfaces):
    channel = ricean_channel(32, cells=50, surfaces=surfaces, ricean_k_db=200)
    states = OtaConv2d(1, 1, 1, channel.layout).surfaces()
    values = torch.linalg.svdvals(channel.response(states)[0, 0])
    assert (values > 0.02 * values[0]).sum() == surfaces


def test_on_a_line_of_sight_the_phases_reach_the_full_array_gain():
    channel = ricean_channel(cells=64, p_max_db=-20, ricean_k_db=200)
    conv = convolution("conv2d-miso", 2, 3)
    made = OtaConv2d.from_conv(conv, channel, continuous=True).imitation
    snr_db = -20 + 10 * math.log10(9 * 64**2)
    assert made.noise_db == pytest.approx(-snr_db, abs=0.1)
    assert made.kernel_error_db == pytest.approx(-20 * math.log10(1 + 10 ** (snr_db / 10)), abs=0.2)


@pytest.mark.parametrize("scheme", ["conv2d-mimo", "convsd-mimo"])
def test_no_descent_finds_better_ends(scheme):
    channel = ricean_channel(4, tx=4, cells=9, p_max_db=-3)
    sizes = (4, 4) if scheme == "convsd-mimo" else (1, 4)
    conv = convolution(scheme, *sizes, 2)
    layer = OtaConv2d.from_conv(conv, channel, scheme, steps=0)
    response = channel.response(layer.surfaces())[0, 0].detach()
    if scheme == "convsd-mimo":  # the depthwise kernel that goes with the layer's pointwise one
        whole = conv[1].weight[..., 0] * conv[0].weight.flatten(1)
        wanted = (torch.view_as_complex(layer.pointwise).conj()[..., None] * whole).sum(0).detach()
    else:
        wanted = conv.weight.detach().reshape(4, 4)

    def cost(precoder, combiner):
        error = combiner @ response @ (precoder / precoder.norm()) - wanted
        return error.abs().square().sum() + channel.noise_power * combiner.abs().square().sum()

    rival = [(0.3 * draw(4, 4, seed=seed)).requires_grad_() for seed in (1, 2)]
    optimiser = torch.optim.Adam(rival, 0.02)
    for _ in range(500):
        optimiser.zero_grad()
        cost(*rival).backward()
        optimiser.step()
    ours = cost(layer.ends.precoder.reshape(4, 4), layer.ends.combiner.reshape(4, 4)).item()
    assert ours <= cost(*rival).item() < 1.02 * ours


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("bits", [1, 8])
def test_the_reported_errors_are_those_at_the_output_and_the_phases_lower_them(scheme, bits):
    conv = convolution(scheme, 4, 4)
    for name, parameter in conv.named_parameters():
        parameter.data *= "bias" not in name
    channel = ricean_channel(4, cells=36, p_max_db=-10, bits=bits)
    images, errors = draw(30, 4, 12, 12), []
    for steps in 0, 20:
        torch.manual_seed(0)
        layer = OtaConv2d.from_conv(conv, channel, scheme, inputs=images, steps=steps)
        made = layer.imitation
        clean = torch.conv2d(images, layer.kernel().unflatten(2, (3, 3)))
        sent = layer.over(channel, images, literal=True)
        assert error_db(clean, conv(images)) == pytest.approx(made.kernel_error_db, abs=0.3)
        assert error_db(sent, clean) == pytest.approx(made.noise_db, abs=0.3)
        errors.append(error_db(sent, conv(images)))
    assert errors[1] < errors[0] - 1


def test_a_full_kernel_in_a_separable_scheme_reports_what_it_loses():
    conv = convolution("conv2d-miso", 3, 5)
    made = OtaConv2d.from_conv(conv, ricean_channel(p_max_db=40), "convsd-miso", steps=0).imitation
    energy = torch.linalg.svdvals(conv.weight.detach().flatten(2).transpose(0, 1)).square()
    lost_db = 10 * math.log10(energy[:, 1:].sum() / energy.sum())
    assert made.kernel_error_db == pytest.approx(lost_db, abs=0.01)


def test_the_example_converts_a_layer_of_a_pretrained_resnet(capsys):
    digital, over_the_air = runpy.run_path(str(EXAMPLE))["main"]()
    assert torch.equal(digital.argmax(1), over_the_air.argmax(1))
    assert -80 < error_db(over_the_air, digital) < -25
    assert "kernel error" in capsys.readouterr().out
