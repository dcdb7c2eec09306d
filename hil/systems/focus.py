"""The everyday job of a surface: the most received power, or the least."""

from pathlib import Path
from typing import Literal

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from hil.channels.seam import Channel, Knows
from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.common.settings import Settings
from hil.data.sets import DataSettings, Split, Task
from hil.layers.surfaces import SurfaceWeights
from hil.training.capabilities import Traffic
from hil.training.system import System
from hil.training.tally import MeanPower, Tally

_READINGS = 8


class FocusSettings(Settings):
    """The `[model]` table of `focus`. Power is the mean over the tones and the chosen ports."""

    goal: Literal["maximise", "null"] = "maximise"
    rx_port: NonNegativeInt | None = None  # by default, all of them
    tx_port: NonNegativeInt | None = None


class Focus(System):
    """Needs only the response's magnitude, so it runs on analyzers and on incoherent radios."""

    Settings = FocusSettings
    controls = ("uncalibrated", "scrambled")
    sends_symbols = False
    in_the_air = "the sum of every cell's reflection"
    in_software = "the search for the pattern"

    def __init__(
        self, settings: FocusSettings, layout: Layout, task: Task, continuous: bool = False
    ) -> None:
        super().__init__(settings, layout, task)
        self.states = SurfaceWeights(layout, continuous=continuous)
        self._ports = []
        for side, port, ports in (
            ("rx", settings.rx_port, layout.rx),
            ("tx", settings.tx_port, layout.tx),
        ):
            if port is not None and port >= ports:
                raise InputError(f"model.{side}_port is {port}, but the last port is {ports - 1}")
            self._ports.append(slice(None) if port is None else slice(port, port + 1))

    @classmethod
    def make_task(cls, settings: DataSettings, data_dir: str | Path | None) -> Task:
        """There is no data: each sample is one reading of the power."""
        train, test = (torch.zeros(n, 1) for n in (1, settings.test_samples or _READINGS))
        return Task(Split(train, train), Split(test, test), generated=True)

    def forward(self, inputs: Tensor, channel: Channel) -> Tensor:
        assert isinstance(channel, Knows)
        response = torch.cat([channel.response(self.states()) for _ in inputs])
        return response[:, :, *self._ports].abs().square().mean((1, 2, 3))

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        power_db = 10 * torch.log10(outputs.mean() + 1e-30)
        return power_db if self.settings.goal == "null" else -power_db

    def tally(self) -> Tally:
        return MeanPower()

    def traffic(self, samples: int) -> Traffic:
        return Traffic(samples, 0)
