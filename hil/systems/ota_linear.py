"""A linear classifier whose multiplications happen in the air."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from calibration.twin import Twin
from drivers.layout import Layout
from drivers.settings import Settings
from hil.channels.seam import Channel
from hil.data.sets import Task
from hil.layers.linear import OtaLinear
from hil.systems.base import System


class LinearSettings(Settings):
    """The `[model]` table of the linear classifier."""

    power_db: float = Field(0.0, le=0, ge=-100)  # below the bench's transmit level


class LinearClassifier(System):
    """Trains as a digital layer, then takes one surface state for each complex weight."""

    Settings = LinearSettings
    controls = ("digital", "uncalibrated", "scrambled")
    needs_twin = True
    in_the_air = "every product of a complex weight and a pair of inputs"
    in_software = (
        "subtracting the mean input, undoing the link's gain and drift, subtracting a static path "
        "that the surface cannot cancel, adding the products up, the bias, and picking the largest "
        "score"
    )
    mean: Tensor
    variance: Tensor

    def __init__(
        self, settings: LinearSettings, layout: Layout, task: Task, continuous: bool = False
    ) -> None:
        super().__init__(settings, layout, task)
        self.layer = OtaLinear(task.features, len(task.classes), layout)
        self.layer.power_db = settings.power_db
        # Centred inputs spend no power, and no weight error, on what all samples share.
        pieces = (piece.double() * task.train.scale for piece in task.train.inputs.split(1024))
        sums = sum(torch.stack([piece.sum(0), piece.square().sum(0)]) for piece in pieces)
        mean, square = torch.as_tensor(sums).flatten(1) / len(task.train)
        self.register_buffer("mean", mean.float())
        self.register_buffer("variance", (square - mean.square()).clamp_min(0).float())

    def forward(self, inputs: Tensor, channel: Channel) -> Tensor:
        centred = inputs.flatten(1) - self.mean
        return self.layer.over(channel, centred) if self.layer.realised else self.layer(centred)

    def receiver_parameters(self) -> Iterator[nn.Parameter]:
        return iter([self.layer.bias])

    def commit(self, twin: Twin, seed: int) -> dict[str, Any]:
        layer = self.layer
        return {
            "weight_error_db": layer.realise(twin, seed, self.variance),
            "complex_weights": len(layer.sent),
            "weights_sent": int(layer.sent.sum()),
            "static_path": f"cancelled in {'software' if layer.static.any() else 'the air'}",
        }

    def traffic(self, samples: int) -> tuple[int, int]:
        return self.surfaces.count, math.ceil(samples / self.layout.tones)
