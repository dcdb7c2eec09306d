"""The static, channel-agnostic metasurfaces-integrated neural network (MINN)."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from drivers.layout import Layout
from drivers.settings import Settings
from hil.channels.seam import Channel
from hil.data.sets import Task
from hil.layers.level import ReceiverGain, to_symbols
from hil.layers.surfaces import SurfaceWeights
from hil.systems.base import System

Width = Annotated[int, Field(ge=1, le=4096)]


class MinnSettings(Settings):
    """The `[model]` table of a MINN."""

    encoder_widths: tuple[Width, ...] = Field((256, 128), max_length=8)
    decoder_widths: tuple[Width, ...] = Field((128, 64), max_length=8)
    dropout: float = Field(0.1, ge=0, lt=1)  # of the inputs, in training
    power_db: float = Field(0.0, le=0, ge=-100)  # below the bench's transmit level


class Minn(System):
    """An encoder, one fixed state of the surfaces, and a decoder. A sample is one channel use."""

    Settings = MinnSettings
    one_use_a_sample = True
    in_the_air = "the product of each encoded sample with the channel that the surfaces set"
    in_software = "the encoder, the decoder, and one fixed gain for each port and tone"

    def __init__(
        self, settings: MinnSettings, layout: Layout, task: Task, continuous: bool = False
    ) -> None:
        super().__init__(settings, layout, task)
        sent, received = 2 * layout.tones * layout.tx, 2 * layout.tones * layout.rx
        self.encoder = nn.Sequential(
            nn.Flatten(),
            nn.Dropout(settings.dropout),
            *_dense(task.features, *settings.encoder_widths, sent),
        )
        self.states = SurfaceWeights(layout, continuous=continuous)
        self.decoder = nn.Sequential(
            ReceiverGain(), *_dense(received, *settings.decoder_widths, len(task.classes))
        )

    def forward(self, inputs: Tensor, channel: Channel) -> Tensor:
        symbols = to_symbols(self.encoder(inputs), self.layout.tones, self.settings.power_db)
        return self.decoder(channel(self.states(), symbols))

    def receiver_parameters(self) -> Iterator[nn.Parameter]:
        return self.decoder.parameters()


def _dense(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = [
        part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())
    ]
    return layers[:-1]
