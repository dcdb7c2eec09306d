"""Training a system on a model of the air, and then on the bench itself."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from hil.calibration.twin import Twin
from hil.channels.bench import BenchChannel, PhysicsAware
from hil.channels.models import TwinChannel
from hil.channels.seam import Channel, Forecasts, capability
from hil.common.errors import InputError
from hil.common.seeds import derive, stream
from hil.data.sets import Split
from hil.training import discrete, gradient
from hil.training.capabilities import TracksProgress, receiver_parameters
from hil.training.checkpoint import Checkpoint, Descent
from hil.training.plateau import Plateau, Validation, held_out
from hil.training.settings import TrainingSettings
from hil.training.system import System

_SEARCHES = ("greedy", "conditional-mean")
_BENCH_RATE = 0.5  # of the digital learning rate: the bench steps start from a trained model
# A wrong gradient would churn the codes and the sender faster than a decoder can follow.
_WRONG_TWIN_RATE = 0.1


@dataclass(frozen=True)
class Effort:
    """What one trainer did, and what it cost on the bench."""

    trainer: str
    steps: int
    loss: list[float]  # means over equal spans of the steps
    surface_writes: int = 0
    bench_time_s: float = 0.0
    plateau: Plateau | None = None  # of a training that `patience` could end


@contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    """Seed torch for a block, leaving the caller's random state as it was."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(derive(seed, purpose))
        yield


def train_on_model(
    system: System,
    channel: Channel,
    split: Split,
    settings: TrainingSettings,
    seed: int = 0,
    title: str = "Training",
    checkpoint: Checkpoint | None = None,
    generated: bool = False,
) -> Effort:
    """Train through a differentiable channel: a twin, a fading model or a wire.

    With `settings.patience`, a part of `split` is held out. `generated` is the task's.
    """
    size, generators, plateau = settings.batch_size, _generators(channel), None
    if settings.patience and settings.epochs:
        split, held = held_out(split, seed, generated)
        validation = Validation(system, channel, held, size, generators, seed)
        plateau = Plateau(settings, math.ceil(len(split) / size), validation)
    steps = settings.epochs * math.ceil(len(split) / size)
    saved = Descent(checkpoint, generators) if checkpoint else None
    with seeded(seed, "training"):
        exact = gradient.backpropagation(system, channel)
        on_progress = system.on_training_progress if isinstance(system, TracksProgress) else _ignore
        loss = gradient.descend(
            system,
            exact,
            split,
            steps,
            settings,
            title,
            saved=saved,
            on_progress=on_progress,
            plateau=plateau,
        )
        on_progress(1.0)
        movable = all(p.requires_grad for p in system.surfaces.parameters())
        if settings.polish_sweeps and movable and not system.surfaces.continuous:
            objective = discrete.Objective(system, channel, split, settings.batch_size)
            trials = settings.polish_sweeps * discrete.sweep_length(system)
            discrete.greedy(objective, trials, stream(seed, "polish"), "Polishing the codes")
    trainer = "twin" if capability(channel, Forecasts) else "model"
    return Effort(trainer, plateau.steps if plateau else steps, loss, plateau=plateau)


def _ignore(done: float) -> None:
    pass


def _generators(channel: Channel) -> list[torch.Generator]:
    return [value for value in vars(channel).values() if isinstance(value, torch.Generator)]


def check_trainer(system: System, settings: TrainingSettings) -> None:
    """Refuse a trainer that has nothing to train."""
    if settings.trainer == "fine-tune" and settings.surfaces_only:
        raise InputError("training.surfaces_only leaves nothing for 'fine-tune' to train")
    if settings.trainer == "fine-tune" and not receiver_parameters(system):
        raise InputError("training.trainer is 'fine-tune', but this system has no decoder")
    only_cells = settings.trainer in _SEARCHES or settings.surfaces_only
    if only_cells and not system.surfaces.in_use:
        raise InputError("these training settings change only the surfaces, and none is in use")


def settings_for(system: System, settings: TrainingSettings) -> TrainingSettings | None:
    """How `system` takes the bench steps of `settings`, or None if nothing in it can learn.

    Behind a fixed or absent surface, the steps that would change only codes go to the receiver.
    """
    if system.surfaces.in_use and any(p.requires_grad for p in system.surfaces.parameters()):
        return settings
    if settings.trainer in _SEARCHES or settings.surfaces_only:
        settings = settings.model_copy(update={"trainer": "fine-tune", "surfaces_only": False})
    learning = (
        receiver_parameters(system) if settings.trainer == "fine-tune" else system.parameters()
    )
    return settings if any(parameter.requires_grad for parameter in learning) else None


def train_further(
    system: System,
    channel: Channel,
    split: Split,
    settings: TrainingSettings,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
) -> Effort:
    """Take as many steps as `train_on_bench` would, for a system that never meets the bench."""
    steps, title = settings.bench_steps, "Training the digital network as long"
    gentler = settings.model_copy(update={"learning_rate": settings.learning_rate * _BENCH_RATE})
    saved = Descent(checkpoint) if checkpoint else None
    with seeded(seed, "bench training"):
        exact = gradient.backpropagation(system, channel)
        loss = gradient.descend(system, exact, split, steps, gentler, title, saved=saved)
    return Effort("model", steps, loss)


def train_on_bench(
    system: System,
    air: BenchChannel,
    split: Split,
    settings: TrainingSettings,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
    twin: Twin | None = None,
) -> Effort:
    """Take `settings.bench_steps` with the hardware in the loop, by `settings.trainer`.

    Physics-aware gradients come from `twin`, by default the one that anchors `air`.
    """
    check_trainer(system, settings)
    trainer, steps, bench = settings.trainer, settings.bench_steps, air.bench
    title = f"Training on the bench ({trainer})"
    writes, started_s = bench.writes, bench.elapsed_s
    with seeded(seed, "bench training"):
        if trainer in _SEARCHES:
            search = discrete.greedy if trainer == "greedy" else discrete.conditional_mean
            objective = discrete.Objective(system, air, split, settings.batch_size, checkpoint)
            loss = search(objective, steps, stream(seed, trainer), title)
        else:
            if trainer == "spsa":
                method = gradient.spsa(system, air, settings.perturbation)
            elif trainer == "physics-aware":
                method = gradient.backpropagation(
                    system, PhysicsAware(air, TwinChannel(twin or air.twin, seed))
                )
            else:
                method = gradient.backpropagation(system, air)
            # A decoder has an exact gradient, and takes the full rate while all else is slow.
            exact = [] if trainer == "spsa" else receiver_parameters(system)
            share = 1.0 if exact else _BENCH_RATE
            rates = {"learning_rate": settings.learning_rate * share}
            shares: dict[torch.Tensor, float] | None = None
            if trainer == "physics-aware" and exact:
                rates["surface_learning_rate"] = settings.surface_learning_rate * _WRONG_TWIN_RATE
                sender = set(system.parameters()) - {*exact, *system.surfaces.parameters()}
                shares = dict.fromkeys(sender, _WRONG_TWIN_RATE)
            gentler = settings.model_copy(update=rates)
            saved = Descent(checkpoint) if checkpoint else None
            loss = gradient.descend(
                system,
                method,
                split,
                steps,
                gentler,
                title,
                settings.surfaces_only,
                saved,
                shares=shares,
            )
    return Effort(trainer, steps, loss, bench.writes - writes, bench.elapsed_s - started_s)
