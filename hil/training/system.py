"""What the trainers and the loop need from a system."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from hil.calibration.fading import FadingSettings
from hil.calibration.twin import Twin
from hil.channels.seam import Channel
from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.common.settings import Settings
from hil.data.sets import DataSettings, Task, load_task
from hil.layers.surfaces import SurfaceWeights
from hil.report.exhibits import Findings
from hil.training.tally import Accuracy, Tally

Control = Literal["digital", "uncalibrated", "scrambled", "fixed_surface"]


class System(nn.Module):
    """Digital parts and surface weights, joined by a channel that is passed in.

    The constructor is `(settings, layout, task, continuous)`. The defaults are a classifier's.
    """

    Settings: ClassVar[type[Settings]]
    metric: str = "accuracy"
    controls: ClassVar[tuple[Control, ...]] = (
        "digital",
        "uncalibrated",
        "scrambled",
        "fixed_surface",
    )
    sends_symbols: ClassVar[bool] = True  # so it needs radios, and phase
    one_use_a_sample: ClassVar[bool] = False  # so received symbols line up with targets
    needs_twin: ClassVar[bool] = False  # so it cannot run on a fading model
    wired: ClassVar[bool] = True  # else its digital figure keeps the layout, and comes by `become`
    needs_fading: ClassVar[tuple[str, ...]] = ()  # the baselines that no bench can give
    regresses: ClassVar[bool] = False  # so its targets may be values
    uses_surfaces: bool = True
    holds_still: bool = True  # so `surfaces` are the states that go on the air
    in_the_air: str
    in_software: str
    figure = ""  # the one that this system gives in a run: over_the_air, a control or a baseline

    def __init__(self, settings: Any, layout: Layout, task: Task, continuous: bool = False) -> None:
        super().__init__()
        self.settings, self.layout, self.classes = settings, layout, task.classes

    def remember_data(self, task: Task) -> None:
        """Keep the fingerprint of a user's own data with the weights, which then need that data."""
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

    @classmethod
    def load_task(cls, settings: DataSettings, data_dir: str | Path | None) -> Task:
        return load_task(settings, data_dir)

    @classmethod
    def build(
        cls, settings: Any, layout: Layout, task: Task, continuous: bool, figure: str
    ) -> "System":
        """The untrained system that gives one of a run's figures."""
        system = cls(settings, layout, task, continuous)
        if figure in cls.baselines(settings) or (figure == "digital" and not cls.wired):
            system.become(figure)
        return system

    @classmethod
    def baselines(cls, settings: Any) -> tuple[str, ...]:
        """Rival designs that `settings` ask for. Each is a system of this class, after `become`."""
        return ()

    def become(self, baseline: str) -> None:
        """Turn this untrained system into one of its `baselines`."""
        raise NotImplementedError

    @property
    def surfaces(self) -> SurfaceWeights:
        return next(module for module in self.modules() if isinstance(module, SurfaceWeights))

    def forward(self, inputs: Tensor, channel: Channel) -> Tensor:
        raise NotImplementedError

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs, targets)

    def tally(self) -> Tally:
        return Accuracy(self.classes)

    def receiver_parameters(self) -> Iterator[nn.Parameter]:
        """Those after the channel, whose gradient needs no model of it."""
        return iter(())

    def note(self, metrics: dict[str, Any], name: str, tally: Tally, draws: int) -> None:
        """Add to a run's `metrics` what else the tally of the figure `name` holds."""

    def preload(self, locate: Callable[[str], Path]) -> None:
        """Take any pretrained weights, before training. `locate` finds a file of the settings."""

    def require(self, fading: FadingSettings | None, folder: Path) -> None:
        """Refuse a fading model, or without one a bench, that these settings cannot run on."""

    def pace(self, done: float) -> None:
        """Told the share of its training on a model that is over, before each step and after."""

    def prepare(self, channel: Channel) -> None:
        """Whatever must precede training on the model `channel`."""

    def settle(self, channel: Channel) -> None:
        """Whatever the receiver must measure of `channel` once the surfaces stop changing."""

    def commit(self, twin: Twin, seed: int) -> dict[str, Any]:
        """Whatever must follow training before the system goes on the air, and facts about it."""
        return {}

    def meet(self, channel: Channel) -> None:
        """Whatever is measured of the bench or the fading model just before the test set."""

    def findings(self, systems: Mapping[str, "System"]) -> Findings:
        """What else the run reports, once all its `systems` have been tested."""
        return Findings()

    def probes(self, samples: int) -> float:
        """The probes of a bench that one batch of `samples` takes besides, on average."""
        return 0.0

    def traffic(self, samples: int) -> tuple[int, int]:
        """The states that one batch of `samples` takes, and the channel uses under each."""
        return 1, samples
