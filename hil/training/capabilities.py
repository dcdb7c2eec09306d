"""What a system may offer besides its core, in the order in which a run asks.

A system has a capability by defining its method, and inherits nothing from here. A variant is one
of the systems of a run: `over_the_air`, a control or a baseline.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor, nn

from hil.calibration.fading import FadingSettings
from hil.calibration.twin import Twin
from hil.channels.seam import Channel
from hil.common.layout import Layout
from hil.data.sets import DataSettings, Task
from hil.report.exhibits import Findings
from hil.training.system import System
from hil.training.tally import Tally

# Keys of `[model]`, whether they are without effect in this run, and what they are for.
IdleRule = tuple[tuple[str, ...], bool, str]


class Traffic(NamedTuple):
    """What one batch asks of a bench."""

    states: int
    uses: int  # of the channel, under each state
    probes: float = 0.0  # besides, on average


@runtime_checkable
class MakesTask(Protocol):
    @classmethod
    def make_task(cls, settings: DataSettings, data_dir: str | Path | None) -> Task:
        """Return the samples, in place of the data set that `[data]` names."""


@runtime_checkable
class HasBaselines(Protocol):
    @classmethod
    def baselines(cls, settings: Any) -> tuple[str, ...]:
        """Name the rival designs that `settings` ask for. `variant` builds them."""


@runtime_checkable
class BuildsVariants(Protocol):
    @classmethod
    def variant(
        cls, name: str, settings: Any, layout: Layout, task: Task, continuous: bool
    ) -> System | None:
        """Build a control or a baseline, or return None to have it built like the main system."""


@runtime_checkable
class ChecksChannel(Protocol):
    def check_channel(self, fading: FadingSettings | None, folder: Path) -> None:
        """Refuse a fading model, or with None a bench, that the settings cannot run on.

        No device is open yet. The fading model's files lie in `folder`.
        """


@runtime_checkable
class HasIdleRules(Protocol):
    def idle_rules(self, on_a_bench: bool) -> Iterable[IdleRule]:
        """Say which keys of `[model]` cannot act, so that a run refuses a value for them."""


@runtime_checkable
class Pretrained(Protocol):
    def load_pretrained(self, locate: Callable[[str], Path]) -> None:
        """Take pretrained weights before training. `locate` finds a file of the settings."""


@runtime_checkable
class Inherits(Protocol):
    def inherit(self, stored: Mapping[str, Mapping[str, Tensor]], name: str) -> None:
        """Start the variant `name` from the `stored` variants of `experiment.start_from`."""


@runtime_checkable
class BeforeTraining(Protocol):
    def before_training(self, channel: Channel) -> None:
        """Called once with the model of the channel, for any closed-form steps."""


@runtime_checkable
class TracksProgress(Protocol):
    def on_training_progress(self, done: float) -> None:
        """Called before each step on a model with the fraction of training done, and then 1."""


@runtime_checkable
class HasReceiver(Protocol):
    def receiver_parameters(self) -> Iterator[nn.Parameter]:
        """Yield the weights after the channel, which the `fine-tune` trainer changes."""


@runtime_checkable
class AfterTraining(Protocol):
    def after_training(self, channel: Channel) -> None:
        """Called once the surfaces stop changing, for what the receiver must measure."""


@runtime_checkable
class RealisedOnTwin(Protocol):
    def realise(self, twin: Twin, seed: int) -> dict[str, Any]:
        """Choose surface states for the trained weights, and return facts for the report.

        Such a system needs a twin, so it cannot run on a fading model.
        """


@runtime_checkable
class BeforeTest(Protocol):
    def before_test(self, channel: Channel) -> None:
        """Called with the bench or the fading model just before the test set is sent."""


@runtime_checkable
class AddsMetrics(Protocol):
    def extra_metrics(self, name: str, tally: Tally, draws: int) -> Mapping[str, Any]:
        """Return what else the score of the variant `name` adds to the run's metrics."""


@runtime_checkable
class HasFindings(Protocol):
    def findings(self, systems: Mapping[str, System], tally: Tally) -> Findings:
        """Return further tables and plots, once every variant is tested. `tally` is its own."""


@runtime_checkable
class EstimatesTraffic(Protocol):
    def traffic(self, samples: int) -> Traffic:
        """Count what a batch sends, for the estimate of bench time. The default is a use each."""


def receiver_parameters(system: System) -> list[nn.Parameter]:
    """The weights after the channel. A system that does not name them has none."""
    return list(system.receiver_parameters()) if isinstance(system, HasReceiver) else []
