"""What every system is. Anything further is an optional capability, in `capabilities`."""

from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from hil.channels.seam import Channel
from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.common.plugins import Registry
from hil.common.settings import Settings
from hil.data.sets import Task
from hil.layers.surfaces import SurfaceWeights
from hil.training.tally import Accuracy, SquaredError, Tally

Control = Literal["digital", "uncalibrated", "scrambled", "fixed_surface"]
CONTROLS: tuple[Control, ...] = ("digital", "uncalibrated", "scrambled", "fixed_surface")
MAIN = "over_the_air"  # the variant that the controls and baselines are compared with
SYSTEMS = Registry("system", "metahil.systems")


class System(nn.Module):
    """Digital networks and surface weights, joined by a channel that is passed in.

    A subclass holds one `SurfaceWeights` and writes `forward`. It then trains and runs on a
    fading model, a twin or a bench. It classifies, or regresses if the targets are values.

    Args:
        settings: The experiment's `[model]` table, checked against the class's `Settings`.
        layout: The surfaces, and the numbers of `tones`, `tx` ports and `rx` ports.
        task: The data, with the numbers of `features` and `outputs` of one sample.
        continuous: Whether cells take any phase. Pass it on to `SurfaceWeights`.

    Raises:
        InputError: A subclass raises it for settings that do not suit the layout or the task.
    """

    Settings: ClassVar[type[Settings]] = Settings
    controls: ClassVar[tuple[Control, ...]] = CONTROLS  # those that have a meaning for it
    sends_symbols: ClassVar[bool] = True  # False if it only reads power, and so needs no phase
    in_the_air = "not stated"  # for the report: what the channel computes
    in_software = "not stated"

    def __init__(self, settings: Any, layout: Layout, task: Task, continuous: bool = False) -> None:
        super().__init__()
        self.settings, self.layout, self.classes = settings, layout, task.classes

    @property
    def surfaces(self) -> SurfaceWeights:
        """The system's surface weights, under whatever name it holds them."""
        for module in self.modules():
            if isinstance(module, SurfaceWeights):
                return module
        raise InputError(f"{type(self).__name__} must hold a hil.SurfaceWeights")

    def forward(self, inputs: Tensor, channel: Channel) -> Tensor:
        """Send a batch `[n, ...]` through `channel`, and return the outputs `[n, outputs]`."""
        raise NotImplementedError

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The number that training lowers."""
        losses = nn.functional
        return (losses.cross_entropy if self.classes else losses.mse_loss)(outputs, targets)

    def tally(self) -> Tally:
        """A new running score, to which the test adds each batch."""
        return Accuracy(self.classes) if self.classes else SquaredError()
