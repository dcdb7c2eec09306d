"""The layer against torch's convolution, and its fast form against the literal one."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from hil.channels.seam import symbol_power
from hil.common.errors import InputError
from hil.layers.conv import SCHEMES, OtaConv2d, Schedule, forms, ricean_channel
from tests.aircnn.rig import Spy, convolution, draw, error_db, selective

schemes = pytest.mark.parametrize("scheme", SCHEMES)
sides = st.tuples(st.integers(1, 3), st.integers(1, 3))


@settings(max_examples=40)
@given(
    scheme=st.sampled_from(list(SCHEMES)),
    channels=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    size=sides,
    geometry=st.fixed_dictionaries(
        {
            "stride": sides,
            "padding": st.tuples(st.integers(0, 2), st.integers(0, 2)),
            "dilation": sides,
            "padding_mode": st.sampled_from(["zeros", "reflect", "circular"]),
            "bias": st.booleans(),
        }
    ),
    link=st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(1, 5)),
    dtype=st.sampled_from([torch.float32, torch.complex64]),
)
def test_both_forms_are_torchs_convolution_on_any_link(
    scheme, channels, size, geometry, link, dtype
):
    if scheme == "convsd-mimo":  # one precoder serves all tones, so it needs a full-rank link
        link = (link[0], 5, link[2])
    conv, channel = convolution(scheme, *channels, size, dtype, **geometry), selective(*link)
    layer = OtaConv2d.from_conv(conv, channel, scheme, steps=0)
    images = draw(2, channels[0], 8, 9, dtype=dtype)
    for outputs in layer(images), layer.over(Spy(channel), images):
        assert (outputs.shape, outputs.dtype) == (conv(images).shape, dtype)
        assert error_db(outputs, conv(images)) < -45


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("options", [{"padding": "same"}, {"padding": "valid", "groups": 2}])
def test_named_padding_groups_and_one_image(options):
    conv = convolution("conv2d-miso", 4, 6, (2, 4), torch.float64, **options)
    layer = OtaConv2d.from_conv(conv, ricean_channel(p_max_db=60), "Conv2d MISO", steps=0)
    image = draw(4, 6, 7, dtype=torch.float64)
    assert error_db(layer(image), conv(image)) < -60


@schemes
@pytest.mark.parametrize("dtype", [torch.complex64, torch.float32])
@pytest.mark.parametrize("link", ["flat", "selective"])
def test_the_fast_form_has_the_literal_mean_and_covariance(scheme, dtype, link):
    flat = link == "flat"
    channel = ricean_channel(4, cells=16, p_max_db=-5) if flat else selective(4, 3, 2, 0.05, -10)
    torch.manual_seed(1)
    layer = OtaConv2d(3, 4, 3, channel, scheme, dtype=dtype, power_db=-2).train(flat)
    # One patch, sent many times. Its channels differ in power, and its pixels are alike.
    patch = (draw(1, 3, 3, 3, dtype=dtype) + 1) * torch.tensor([0.3, 1, 3])[:, None, None]
    count, moments = 40_000, []  # so many take their noise from the stock, in training
    with torch.no_grad():
        for literal in False, True:
            outputs = layer.over(channel, patch.expand(count, -1, -1, -1), literal).flatten(1)
            parts = torch.view_as_real(outputs).flatten(1) if dtype.is_complex else outputs
            moments.append((parts.mean(0), parts.T.cov()))
    (mean, covariance), (literal_mean, literal_covariance) = moments
    spread = literal_covariance.diagonal().sqrt()
    assert spread.max() > 0.02 * mean.abs().max()
    assert ((mean - literal_mean) / spread).abs().max() < 4.5 * (2 / count) ** 0.5
    scale = torch.outer(spread, spread)
    assert ((covariance - literal_covariance) / scale).abs().max() < 4.5 * (4 / count) ** 0.5
    if scheme != "conv2d-miso":  # so noise that was merely white would fail
        assert (literal_covariance / scale).triu(1).abs().max() > 0.1


def test_each_training_step_has_noise_of_its_own():
    layer = OtaConv2d(2, 4, 3, ricean_channel(p_max_db=-20), bias=False)
    images = draw(50, 2, 30, 30).real
    clean = torch.conv2d(images, layer.kernel().unflatten(2, (3, 3)))
    steps = torch.stack([(layer(images) - clean).detach().flatten() for _ in range(6)])
    assert torch.corrcoef(steps).triu(1).abs().max() < 0.02


@pytest.mark.parametrize("first", [0.0, 10.0])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.float32])
def test_every_image_of_a_large_batch_counts_towards_the_noise(first, dtype):
    conv, channel = convolution("conv2d-miso", 3, 2, dtype=dtype), ricean_channel(p_max_db=-25)
    layer = OtaConv2d.from_conv(conv, channel, steps=0)
    images = draw(8, 3, 40, 40, dtype=dtype)
    images[0] *= first
    images[1:, 0] *= 3
    clean = torch.conv2d(images, layer.kernel().unflatten(2, (3, 3)), conv.bias)
    fast, literal = (error_db(layer.over(channel, images, form), clean) for form in (False, True))
    assert fast == pytest.approx(literal, abs=0.3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_model_can_be_cast_and_can_view_the_outputs(dtype):
    conv, images = convolution("conv2d-miso", 3, 4, dtype=torch.float32), draw(2, 3, 6, 6).real
    model = nn.Sequential(OtaConv2d.from_conv(conv, ricean_channel(), steps=0), nn.ReLU()).to(dtype)
    outputs = model(images.to(dtype).contiguous()).view(2, -1)
    assert outputs.dtype == dtype
    assert error_db(outputs.float(), conv(images).relu().flatten(1)) < -25


@schemes
def test_the_forms_have_one_gradient(scheme):
    channel = selective(4, 3, 2)
    layer = OtaConv2d(3, 4, 3, channel, scheme, dtype=torch.complex64, continuous=True)
    images = draw(2, 3, 5, 5).requires_grad_()
    fast, literal = (
        torch.autograd.grad(
            layer.over(channel, images, form), [images, *layer.parameters()], draw(2, 4, 3, 3)
        )
        for form in (False, True)
    )
    assert max(map(error_db, fast, literal)) < -50


@pytest.mark.parametrize("scheme", ["conv2d-miso", "convsd-mimo"])
def test_the_noise_has_the_gradient_of_its_finite_difference(scheme):
    channel, images = ricean_channel(3, cells=16, p_max_db=-40), draw(4, 2, 9, 9).real
    layer = OtaConv2d(2, 3, 3, channel, scheme)
    layer.combiner.data *= 30  # the noise then outweighs the signal

    def power():
        channel.generator.manual_seed(0)
        return torch.relu_(layer(images)).square().mean()

    (slope,) = torch.autograd.grad(power(), layer.combiner)
    step = 1e-3 * slope * layer.combiner.norm().detach() / slope.norm()
    layer.combiner.data += step
    above = power().item()
    layer.combiner.data -= 2 * step
    assert (above - power().item()) / 2 == pytest.approx(float((slope * step).sum()), rel=0.02)


@schemes
@pytest.mark.parametrize("power_db", [0, -10])
def test_the_power_that_is_sent_keeps_the_limit_whatever_the_inputs(scheme, power_db):
    channel = ricean_channel(4, cells=16)
    layer, limit = OtaConv2d(3, 4, 3, channel, scheme, power_db=power_db), 10 ** (power_db / 10)
    white = draw(40, 3, 8, 8, dtype=torch.float32)
    for images in white, 1e4 * white, torch.ones_like(white), white * (white > 3):
        layer.over(spy := Spy(channel), images)
        powers = torch.cat([symbol_power(symbols).mean(1) for _, symbols in spy.calls])
        assert powers.max() < 1.001 * limit
        assert images is not white or powers.min() > 0.8 * limit


@schemes
def test_neither_large_inputs_nor_a_large_precoder_beat_the_noise(scheme):
    channel = ricean_channel(4, cells=16, p_max_db=-10)
    layer = OtaConv2d(3, 4, 3, channel, scheme, bias=False)
    images = draw(50, 3, 10, 10, dtype=torch.float32)

    def noise_db(inputs):
        clean = nn.functional.conv2d(inputs, layer.kernel().unflatten(2, (3, 3)))
        return error_db(layer(inputs), clean)

    before = noise_db(images)
    assert before == pytest.approx(layer.noise_db(inputs=images), abs=0.3)
    layer.precoder.data *= 100
    assert noise_db(100 * images) == pytest.approx(before, abs=0.3)


@pytest.mark.parametrize(
    ("scheme", "rx", "row"),
    [
        ("conv2d-miso", 1, (9, 1, 64, 64, 32, 2048, 0)),
        ("conv2d-mimo", 64, (9, 64, 1, 1, 32, 32, 32)),
        ("convsd-miso", 1, (9, 1, 1, 1, 32, 32, 0)),
        ("convsd-mimo", 32, (9, 32, 1, 1, 1, 1, 1)),
    ],
)
def test_the_schedule_gives_the_papers_tables_but_for_one_count(scheme, rx, row):
    schedule = Schedule(SCHEMES[scheme], 32, 64, 9, 9, rx, 32)
    assert tuple(schedule.printed_counts().values()) == row
    assert schedule.counts() == schedule.printed_counts() | {"carriers": 32}
    channel = ricean_channel(rx)
    assert OtaConv2d(32, 64, 3, channel.layout, scheme).counts(channel) == schedule.counts()


@schemes
def test_what_is_sent_is_the_schedule(scheme, monkeypatch):
    monkeypatch.setattr(forms, "_VALUES_AT_ONCE", 2000)
    channel = selective(4, 2, 2)
    layer = OtaConv2d(5, 3, 3, channel, scheme)
    layer.over(spy := Spy(channel), draw(4, 5, 5, 5, dtype=torch.float32))
    counts, turns = layer.schedule.counts(), 5 if "mimo" in scheme else 3
    assert counts["slots"] == counts["surface_states"] * turns * 3
    uses = [symbols.shape[0] * symbols.shape[1] for _, symbols in spy.calls]
    assert sum(uses) == counts["slots"] * 4 * 9
    assert layer.traffic(4, 5, 5) == (len(uses), sum(uses) / len(uses))
    written = {states["ris"].codes.numpy().tobytes() for states, _ in spy.calls}
    assert len(written) == counts["surface_states"]


@schemes
def test_training_end_to_end_learns_a_kernel_with_unit_modulus_cells(scheme):
    conv = convolution(scheme, 2, 3, dtype=torch.float32)
    channel = ricean_channel(3, cells=16, surfaces=2, p_max_db=20)
    layer = OtaConv2d(2, 3, 3, channel, scheme, continuous=True)
    before = layer.surfaces()["ris2"].response.detach()
    optimiser = torch.optim.Adam(layer.parameters(), 0.02)
    images = draw(8, 2, 6, 6, dtype=torch.float32)
    for _ in range(120):
        optimiser.zero_grad()
        (layer(images) - conv(images).detach()).square().mean().backward()
        optimiser.step()
    assert error_db(layer(images), conv(images)) < -15
    after = layer.surfaces()["ris2"].response
    assert torch.allclose(after.abs(), torch.ones(()))
    assert not torch.allclose(after, before, atol=0.05)


@schemes
def test_silent_inputs_and_dead_filters_stay_finite(scheme):
    conv = convolution(scheme, 2, 3, dtype=torch.float32)
    next(conv.parameters()).data[0] = 0
    images = draw(2, 2, 5, 5, dtype=torch.float32) * torch.tensor([1, 0])[:, None, None]
    layer = OtaConv2d.from_conv(conv, ricean_channel(3), scheme, inputs=images, steps=2)
    for inputs in images, 0 * images:
        for literal in False, True:
            outputs = layer.over(layer.channel, inputs, literal)
            outputs.sum().backward()
            assert error_db(outputs, conv(inputs)) < -20
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


class Padded(nn.Conv2d):
    def forward(self, images):
        return super().forward(nn.functional.pad(images, (0, 1, 0, 1)))


def test_bad_arguments_are_named():
    channel, conv = ricean_channel(), nn.Conv2d(2, 3, 3)
    layer = OtaConv2d.from_conv(conv, channel, steps=0)
    bare = OtaConv2d(2, 3, 3, channel.layout)
    for message, call in {
        "did you mean 'conv2d-mimo'": lambda: OtaConv2d(2, 3, 3, channel, "conv2d-mim"),
        "kernel_size is one or two": lambda: OtaConv2d(2, 3, 0, channel),
        "with a stride of 1": lambda: OtaConv2d(2, 3, 3, channel, stride=2, padding="same"),
        "limit of 2": lambda: OtaConv2d(2048, 2048, 3, channel),
        "not Conv2d, ReLU": lambda: layer.from_conv(nn.Sequential(conv, nn.ReLU()), channel),
        r"real floats \[n, 2": lambda: layer(torch.ones(1, 3, 5, 5)),
        "does not fit": lambda: layer(torch.ones(1, 2, 2, 5)),
        "must be finite": lambda: layer.imitate(conv.weight / 0),
        "inputs must be finite": lambda: layer.over(Spy(channel), torch.ones(1, 2, 5, 5) / 0),
        "has no channel": lambda: bare(torch.ones(1, 2, 5, 5)),
        "has no kernel yet": lambda: bare.over(channel, torch.ones(1, 2, 5, 5)),
        "TwinChannel": lambda: OtaConv2d.from_conv(conv, Spy(channel)),
        "the layer has rx 1": lambda: layer.over(ricean_channel(2), torch.ones(1, 2, 5, 5)),
        "name the stride": lambda: OtaConv2d(2, 3, 3, 1),
        "must be a torch tensor": lambda: layer.imitate(conv.weight, inputs=[1.0]),
        "Padded has a forward": lambda: layer.from_conv(Padded(2, 3, 3), channel),
        "inference_mode": torch.inference_mode()(lambda: layer.from_conv(conv, channel)),
        "do not divide": lambda: ricean_channel(surfaces=3),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
    bare.load_state_dict(layer.state_dict())
    assert torch.equal(bare.kernel(channel), layer.kernel())
    assert bare.over(channel, torch.ones(1, 2, 5, 5)).any()
