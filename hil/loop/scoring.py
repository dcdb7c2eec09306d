"""Sending the test set through a channel, batch by batch."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from calibration.fitting.scoring import decibels
from calibration.states import States
from drivers.progress import progress
from drivers.seeds import stream
from hil.channels.seam import Channel, Knows, Wrapper, symbol_power
from hil.loop.plan import Plan
from hil.runs.folder import Run
from hil.runs.models import MAIN, Models
from hil.systems import System
from hil.systems.tally import Tally

_KEPT_SYMBOLS = 600
_KEPT_PORTS = 4


class Tap(Wrapper):
    """Passes a channel through, noting the received power and the first symbols."""

    def __init__(self, channel: Channel) -> None:
        self.inner, self.layout = channel, channel.layout
        self._first: Tensor | None = None
        self._energy, self._values = 0.0, 0

    def __call__(self, states: States, symbols: Tensor) -> Tensor:
        received = self.inner(states, symbols)
        if self._first is None:
            self._first = (
                received.flatten(0, 1)[:_KEPT_SYMBOLS, self.layout.tones // 2].cpu().clone()
            )
        self._energy += float(symbol_power(received).sum())
        self._values += received.numel()
        return received

    def response(self, states: States) -> Tensor:
        assert isinstance(self.inner, Knows)
        return self.inner.response(states)

    def note(self, run: Run, plan: Plan, noise_power: float) -> None:
        """Record the received SNR, against `noise_power` in one symbol, and the constellations."""
        if self._first is None:
            return
        if 0 < noise_power < self._energy / self._values:
            run.metrics["received_snr_db"] = decibels(self._energy / self._values / noise_power - 1)
        points = self._first[:, :_KEPT_PORTS] / (self._energy / self._values) ** 0.5
        drawn: dict[str, Any] = {
            "points": torch.view_as_real(points.T).double().round(decimals=3).tolist()
        }
        if plan.task.classes and plan.experiment.system.one_use_a_sample:
            drawn["labels"] = plan.task.test.targets[: len(points)].tolist()
        run.details["received"] = drawn


def spans(plan: Plan) -> list[slice]:
    """The test set's batches."""
    size = plan.experiment.file.inference.batch_size
    return [slice(start, start + size) for start in range(0, len(plan.task.test), size)]


@torch.no_grad()
def answer(system: System, channel: Channel, plan: Plan, span: slice) -> tuple[Tensor, Tensor]:
    """The outputs and the targets of one batch."""
    inputs, targets = plan.task.test.batch(span, plan.device)
    return system.eval()(inputs, channel), targets


def score(
    system: System,
    channel: Channel,
    plan: Plan,
    tally: Tally | None = None,
    tick: Callable[[], None] = lambda: None,
) -> Tally:
    """The whole test set, added to `tally` or to a new one."""
    tally = tally or system.tally()
    for span in spans(plan):
        tally.add(*answer(system, channel, plan, span))
        tick()
    return tally


def controls(plan: Plan) -> list[str]:
    """The controls that the experiment asks for. `scrambled`, which needs no twin, is last."""
    names = [name for name in plan.experiment.comparisons if name != "digital"]
    return sorted(names, key=lambda name: name == "scrambled")


def score_control(run: Run, name: str, models: Models, channel: Channel, plan: Plan) -> None:
    """Record one control."""
    main, draws = models.systems[MAIN], plan.experiment.file.inference.scrambled_draws
    passes, tally = (draws if name == "scrambled" else 1), main.tally()
    variants = _scrambled(main, draws, plan) if name == "scrambled" else [models.systems[name]]
    if name != "scrambled":
        models.systems[name].meet(channel)
    with progress(f"Control: {name}", passes * len(spans(plan))) as tick:
        for system in variants:
            score(system, channel, plan, tally, tick)
    note_score(run, main, name, tally, passes)


def _scrambled(system: System, draws: int, plan: Plan) -> Iterator[System]:
    system, rng = copy.deepcopy(system), stream(plan.experiment.seed, "scrambled")
    for _ in range(draws):
        system.surfaces.scramble(rng)
        yield system


def note_score(run: Run, system: System, name: str, tally: Tally, draws: int = 1) -> None:
    """Record one figure and its interval."""
    run.metrics["metric"] = system.metric
    run.metrics.setdefault(system.metric, {})[name] = tally.value
    run.metrics.setdefault("intervals", {})[name] = tally.interval(draws)
    system.note(run.metrics, name, tally, draws)
