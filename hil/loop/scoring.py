"""Sending the test set through a channel, batch by batch."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from hil.calibration.states import States
from hil.calibration.twin import Twin
from hil.channels.seam import Channel, Knows, Wrapper, model_of, symbol_power
from hil.common.errors import RunError
from hil.common.progress import progress
from hil.common.seeds import stream
from hil.common.units import decibels
from hil.loop.contribution import control_for, note_measured
from hil.loop.models import Models
from hil.loop.plan import Plan
from hil.runs.folder import Run
from hil.training.capabilities import AddsMetrics, BeforeTest
from hil.training.system import MAIN, System
from hil.training.tally import SquaredError, Tally

_KEPT_SYMBOLS = 600
_KEPT_PORTS = 4
_RANK_TOLERANCE = 1e-6  # symbols have single precision


class SymbolMonitor(Wrapper):
    """Passes a channel through, noting the received power, the residual and the first symbols."""

    def __init__(self, channel: Channel) -> None:
        self.inner, self.layout = channel, channel.layout
        self._first: Tensor | None = None
        self._energy, self._values = 0.0, 0
        self._residual, self._freedom = 0.0, 0
        self._values_a_use = self.layout.tones * self.layout.rx

    def __call__(self, states: States, symbols: Tensor) -> Tensor:
        received = self.inner(states, symbols)
        if self._first is None:
            self._first = (
                received.flatten(0, 1)[:_KEPT_SYMBOLS, self.layout.tones // 2].cpu().clone()
            )
        self._energy += float(symbol_power(received).sum())
        self._values += received.numel()
        if not model_of(self.inner):
            still = all(len(state.response) == 1 for state in states.values())
            pair = (x.flatten(0, 1)[None] if still else x for x in (symbols, received))
            energy, freedom = residual(*pair)
            self._residual, self._freedom = self._residual + energy, self._freedom + freedom
        return received

    def response(self, states: States) -> Tensor:
        assert isinstance(self.inner, Knows)
        return self.inner.response(states)

    def note(self, run: Run, plan: Plan, noise_power: float) -> None:
        """Record the SNRs and the constellations. `noise_power` is the receiver's in one symbol.

        A model adds nothing but that noise. On a bench, the received SNR counts all the residual.
        """
        if self._first is None:
            return
        power, floors = self._energy / self._values, {"received_snr_db": noise_power}
        if not model_of(self.inner):
            measured = self._residual / max(self._freedom, 1)
            floors = {"received_snr_db": measured, "thermal_snr_db": noise_power}
        for key, floor in floors.items():
            if 0 < floor < power:
                run.metrics[key] = decibels(power / floor - 1)
        points = self._first[:, :_KEPT_PORTS] / (self._energy / self._values) ** 0.5
        drawn: dict[str, Any] = {
            "points": torch.view_as_real(points.T).double().round(decimals=3).tolist()
        }
        # With one use for each sample, the symbols line up with the targets.
        if plan.task.classes and self._values == len(plan.task.test) * self._values_a_use:
            drawn["labels"] = plan.task.test.targets[: len(points)].tolist()
        run.details["received"] = drawn


def residual(sent: Tensor, received: Tensor) -> tuple[float, int]:
    """The energy that no linear channel explains, and its complex degrees of freedom.

    Both are `[blocks, uses, tones, ports]`. Each block and tone has a least-squares channel.
    """
    sent, received = (
        x.detach().to("cpu", torch.complex128).transpose(1, 2) for x in (sent, received)
    )
    basis, values, _ = torch.linalg.svd(sent, full_matrices=False)
    spanned = values > _RANK_TOLERANCE * values[..., :1]
    basis = basis * spanned[..., None, :]
    left = received - basis @ (basis.mH @ received)
    freedom = received.numel() - int(spanned.sum()) * received.shape[-1]
    return float(symbol_power(left).sum()), freedom


def spans(plan: Plan) -> list[slice]:
    """The test set's batches."""
    size = plan.experiment.file.inference.batch_size
    return [slice(start, start + size) for start in range(0, len(plan.task.test), size)]


def before_test(system: System, channel: Channel) -> None:
    """Let `system` measure what it must of the channel that it is about to be tested on."""
    if isinstance(system, BeforeTest):
        system.before_test(channel)


@torch.no_grad()
def answer(system: System, channel: Channel, plan: Plan, span: slice) -> tuple[Tensor, Tensor]:
    """The outputs and the targets of one batch."""
    inputs, targets = plan.task.test.batch(span, plan.device)
    outputs = system.eval()(inputs, channel)
    if outputs.isnan().any():  # a decision would pass it off as the first class
        raise RunError("the system's outputs are not numbers, so it has no score")
    return outputs, targets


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


def score_control(
    run: Run, name: str, models: Models, channel: Channel, plan: Plan, main: Tally
) -> None:
    """Record one control and, if it is the one to show that, what the surface added to `main`."""
    draws = plan.experiment.file.inference.scrambled_draws if name == "scrambled" else 1
    tested = models.systems[MAIN if name == "scrambled" else name]
    if name != "scrambled":
        before_test(tested, channel)
    variants = _scrambled(tested, draws, plan) if name == "scrambled" else [tested]
    tally = tested.tally()
    with progress(f"Control: {name}", draws * len(spans(plan))) as tick:
        for system in variants:
            score(system, channel, plan, tally, tick)
    note_score(run, tested, name, tally, draws)
    if name == control_for(models.systems[MAIN], plan.experiment.file.experiment.controls):
        note_measured(run, name, main, tally, draws)


def _scrambled(system: System, draws: int, plan: Plan) -> Iterator[System]:
    system, rng = copy.deepcopy(system), stream(plan.experiment.seed, "scrambled")
    for _ in range(draws):
        system.surfaces.scramble(rng)
        yield system


def power_unit(twin: Twin | None) -> str:
    """Of the powers that a model forecasts: a meter's or a log's own, and otherwise "dB"."""
    if twin is None or twin.phase != "power":
        return "dB"
    made = twin.provenance.get("source", twin.provenance)
    if "devices" in made:  # a bench with a meter
        stated = (facts["unit"] for facts in (made, *made["devices"].values()) if "unit" in facts)
        return str(next(stated, "dBm"))
    in_dbm = any(how.startswith("power in dBm") for how in made.get("columns", {}).values())
    return "dBm" if in_dbm else "dB"


def note_score(run: Run, system: System, name: str, tally: Tally, draws: int = 1) -> None:
    """Record one variant's score and its interval."""
    added: dict[str, Any] = {
        "metric": tally.metric,
        tally.metric: {name: tally.value},
        "intervals": {name: tally.interval(draws)},
    }
    if isinstance(tally, SquaredError):
        added["r2"] = {name: tally.explained}
    extra = system.extra_metrics(name, tally, draws) if isinstance(system, AddsMetrics) else {}
    for key, value in (*added.items(), *extra.items()):
        run.metrics[key] = run.metrics.get(key, {}) | value if isinstance(value, dict) else value
