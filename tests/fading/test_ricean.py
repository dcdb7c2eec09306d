"""The fading model against its stated statistics."""

import numpy as np
import pytest
import torch

from hil.calibration.states import states_of
from hil.channels.models import FadingChannel
from hil.layers.level import to_symbols
from hil.loop.experiment import Experiment


def channel(**changes):
    settings = Experiment.load("minn-fading").file.fading.model_copy(update=changes)
    return FadingChannel(settings, settings.layout(), seed=0, draws="test")


def random_states(air, count):
    return states_of(air.layout.random_codes(count, np.random.default_rng(1)), air.layout)


def test_the_snr_is_the_stated_one():
    air = channel(snr_db=6)
    symbols = to_symbols(torch.randn(2000, 8, generator=torch.Generator().manual_seed(0)), 1, 0)
    noise = air(random_states(air, 1), 0 * symbols).abs().square().mean()
    total = air(random_states(air, 2000), symbols).abs().square().mean()
    assert 10 * np.log10(float(total / noise - 1)) == pytest.approx(6, abs=0.5)


def test_fades_are_fresh_for_each_block_or_fixed():
    symbols = torch.ones(3, 2, 1, 4, dtype=torch.complex64) / 2
    for fresh in (True, False):
        air = channel(snr_db=200, fresh=fresh)
        received = air(random_states(air, 1), symbols)
        assert torch.allclose(received[:, 0], received[:, 1], atol=1e-6)
        assert torch.allclose(received[0], received[1], atol=1e-6) != fresh


def test_each_sample_is_sent_at_the_power_limit():
    symbols = to_symbols(torch.randn(5, 24), tones=3, power_db=-10)
    assert symbols.abs().square().sum(-1).mean((1, 2)).tolist() == pytest.approx([0.1] * 5)
