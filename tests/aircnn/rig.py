"""Small layers, channels and experiments."""

from functools import cache

import numpy as np
import torch
from torch import nn

from hil.calibration.measurements import Measurements
from hil.calibration.models.affine import Affine
from hil.calibration.twin import Scores, Twin
from hil.channels.models import TwinChannel
from hil.layers.conv import SCHEMES, ricean_channel

TINY = {
    "data.name": "digits",
    "model.in_channels": 3,
    "model.out_channels": 6,
    "model.widths": [16, 32],
    "training.epochs": 4,
    "training.learning_rate": 0.01,
    "inference.batch_size": 450,
}


def draw(*shape, dtype=torch.complex64, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def convolution(scheme, ins, outs, size=3, dtype=torch.complex64, **geometry):
    """A torch layer that `scheme` can imitate exactly."""
    torch.manual_seed(0)
    if not SCHEMES[scheme].separable:
        return nn.Conv2d(ins, outs, size, dtype=dtype, **geometry)
    depthwise = nn.Conv2d(ins, ins, size, groups=ins, dtype=dtype, **geometry)
    return nn.Sequential(depthwise, nn.Conv2d(ins, outs, 1, dtype=dtype))


def error_db(values, wanted):
    return float(20 * ((values - wanted).norm() / wanted.norm()).detach().log10())


@cache
def _selective_twin(tx, rx, tones, noise_power, error_db):
    layout = ricean_channel(rx, tx=tx, cells=16, bits=2).layout
    layout = layout.model_copy(update={"tones_hz": tuple(1e5 * np.arange(tones))})
    model = Affine(layout).requires_grad_(False)
    model.weights.copy_(draw(*model.weights.shape) / 4)
    codes = layout.random_codes(2, np.random.default_rng(0))
    noise = tuple(noise_power * (1 + np.arange(rx)))
    references = Measurements(layout, codes, model.predict(codes), noise_power=noise)
    scores = Scores(model="affine", probes=2, held_out=0, candidates={"affine": error_db})
    return Twin(model, scores, references)


def selective(tx, rx, tones, noise_power=1e-9, error_db=-200.0):
    """A channel whose tones are unrelated, and whose antennas have unequal noise."""
    return TwinChannel(_selective_twin(tx, rx, tones, noise_power, error_db))


class Spy:
    """Passes a channel through as a bench would: it tells nothing, and notes what was sent."""

    def __init__(self, channel):
        self._channel, self.layout, self.calls = channel, channel.layout, []

    def __call__(self, states, symbols):
        self.calls.append((states, symbols.detach()))
        return self._channel(states, symbols)
