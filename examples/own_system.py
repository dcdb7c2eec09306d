"""A system of your own, in one file. From this folder:

export METAHIL_ALLOW=own_system:Repeater
metahil run minn-digits --set experiment.system=own_system:Repeater --set model={}
"""

import torch
from torch import Tensor, nn

import hil


class Repeater(hil.System):
    """Sends each sample in several channel uses, each under a surface state of its own."""

    class Settings(hil.Settings):
        """The keys of the experiment's `[model]` table."""

        uses: int = 2

    in_the_air = "the product of each encoded sample with the channel of each state"
    in_software = "a linear encoder and a linear decoder"

    def __init__(
        self, settings: Settings, layout: hil.Layout, task: hil.Task, continuous: bool = False
    ) -> None:
        super().__init__(settings, layout, task, continuous)
        sent, received = 2 * layout.tones * layout.tx, 2 * layout.tones * layout.rx
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(task.features, settings.uses * sent))
        self.states = hil.SurfaceWeights(layout, settings.uses, continuous)
        self.decoder = nn.Sequential(
            hil.ReceiverGain(), nn.Linear(settings.uses * received, task.outputs)
        )

    def forward(self, inputs: Tensor, channel: hil.Channel) -> Tensor:
        parts = self.encoder(inputs).chunk(self.settings.uses, dim=1)
        # One block for each state, holding the whole batch: [uses, samples, tones, tx].
        symbols = torch.stack([hil.to_symbols(part, self.layout.tones)[:, 0] for part in parts])
        received = channel(self.states(), symbols)
        return self.decoder(received.transpose(0, 1))


if __name__ == "__main__":
    print(hil.run(Repeater, "sim-ris")["accuracy"])
