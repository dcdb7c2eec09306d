"""The static, channel-agnostic metasurfaces-integrated neural network (MINN)."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from drivers.errors import InputError
from drivers.layout import Layout
from hil.channels.seam import Channel
from hil.data.sets import Task
from hil.layers.level import ReceiverGain, to_symbols
from hil.layers.surfaces import SurfaceWeights
from hil.systems.base import System
from hil.systems.networks import NetworkSettings, decoder_layers, encoder


class MinnSettings(NetworkSettings):
    """The `[model]` table of a MINN."""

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
        self.encoder = encoder(settings, task.train, sent)
        self.states = SurfaceWeights(layout, continuous=continuous)
        self.decoder = nn.Sequential(
            ReceiverGain(), *decoder_layers(settings, received, len(task.classes))
        )
        if task.fingerprint:
            self.register_buffer("trained_on", torch.tensor(list(task.fingerprint)))

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Refuse weights from before a change to the user's own data or modules."""
        stored = state_dict.get("trained_on")
        if stored is not None and stored.tolist() != getattr(self, "trained_on", stored).tolist():
            raise InputError("the data has changed since training; restore it, or train again")
        try:
            return super().load_state_dict(state_dict, *args, **kwargs)
        except RuntimeError as error:
            raise InputError(f"the stored weights are those of another network: {error}") from error

    def forward(self, inputs: Tensor, channel: Channel) -> Tensor:
        symbols = to_symbols(self.encoder(inputs), self.layout.tones, self.settings.power_db)
        return self.decoder(channel(self.states(), symbols))

    def receiver_parameters(self) -> Iterator[nn.Parameter]:
        return self.decoder.parameters()
