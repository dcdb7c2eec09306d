"""Training until the loss on held-out samples stops falling."""

import math
from collections.abc import Sequence

import torch

from hil.channels.seam import Channel
from hil.common.errors import InputError
from hil.common.seeds import derive, stream
from hil.data.sets import MAX_VALIDATION_SAMPLES, Split
from hil.training.settings import TrainingSettings
from hil.training.system import System

HELD_AT = 0.5  # the fraction of training done, for as long as the validation loss falls


def held_out(split: Split, seed: int, generated: bool) -> tuple[Split, Split]:
    """The samples to train on, and the fifth to validate on.

    A `generated` task with too few to divide validates on the same ones, under other draws.
    """
    count = min(len(split) // 5, MAX_VALIDATION_SAMPLES)
    if not count and generated:
        return split, split
    if not count:
        raise InputError("training.patience needs at least 5 training samples")
    order = torch.from_numpy(stream(seed, "held out").permutation(len(split)))
    kept, held = (
        Split(split.inputs[rows], split.targets[rows], split.scale)
        for rows in (order[count:], order[:count])
    )
    return kept, held


class Validation:
    """The training loss on held-out samples, under the same noise, fades and dropout each time.

    It is taken in training mode, where every system has its whole loss and needs no sounding.
    The running statistics and the random streams are put back, so training learns nothing from it.
    """

    def __init__(
        self,
        system: System,
        channel: Channel,
        split: Split,
        batch_size: int,
        generators: Sequence[torch.Generator],
        seed: int,
    ) -> None:
        self._system, self._channel, self._split = system, channel, split
        self._batches = torch.arange(len(split)).tensor_split(math.ceil(len(split) / batch_size))
        self._generators, self._seed = generators, seed

    @torch.no_grad()
    def __call__(self) -> float:
        system, device = self._system, next(self._system.parameters()).device
        buffers = {name: buffer.clone() for name, buffer in system.named_buffers()}
        states = [generator.get_state() for generator in self._generators]
        total = 0.0
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            torch.manual_seed(derive(self._seed, "validation"))
            for index, generator in enumerate(self._generators):
                generator.manual_seed(derive(self._seed, "validation", index))
            for rows in self._batches:
                inputs, targets = self._split.batch(rows, device)
                total += len(rows) * float(system.loss(system(inputs, self._channel), targets))
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)
        for name, buffer in buffers.items():
            system.get_buffer(name).copy_(buffer)
        return total / len(self._split)


class Plateau:
    """The length of a training, and its fraction done, as the validation losses decide them.

    The first half of every schedule passes in `patience` epochs. The fraction then stays at a half
    until `patience` epochs bring no new best, or half of `epochs` are over. The second half takes
    as long as all before it. Everything follows from `losses`, so a checkpoint keeps only those.
    """

    def __init__(
        self, settings: TrainingSettings, epoch_steps: int, validation: Validation
    ) -> None:
        self._settings, self._epoch_steps, self._validation = settings, epoch_steps, validation
        self.losses: list[float] = []  # before training, and after each epoch of the first half
        self.converged = False
        self.epochs = settings.epochs
        self._turn: int | None = None  # the epochs before the second half
        self._best, self._best_epoch = math.inf, 0

    @property
    def steps(self) -> int:
        """The steps of the whole training, or the most while that is open."""
        return self.epochs * self._epoch_steps

    def done(self, step: int) -> float:
        """The fraction of training done, in the middle of `step`."""
        epoch = (step + 0.5) / self._epoch_steps
        if self._turn is None or epoch < self._turn:
            return HELD_AT * min(1.0, epoch / self._settings.patience)
        return HELD_AT + (1 - HELD_AT) * (epoch - self._turn) / (self.epochs - self._turn)

    def validate(self) -> None:
        """Call before training and after each epoch."""
        if self._turn is None:
            self.add(self._validation())

    def add(self, loss: float) -> None:
        """Take the next validation loss."""
        settings, epoch = self._settings, len(self.losses)
        self.losses.append(loss)
        # Against the fall so far, so that neither the loss's unit nor its zero matters.
        margin = settings.tolerance * abs(self.losses[0] - loss)
        # Until the schedules hold still, the losses are those of another problem.
        if epoch <= settings.patience or loss < self._best - margin:
            self._best, self._best_epoch = loss, epoch
        if epoch - self._best_epoch >= settings.patience:
            self.converged, self._turn, self.epochs = True, epoch, 2 * epoch
        elif epoch >= settings.epochs // 2:
            self._turn = epoch
