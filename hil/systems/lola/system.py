"""What both Ultra-LoLa systems share: focusing the surfaces, planning, and the test rounds."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from hil.bench import Bench
from hil.calibration.fading import FadingSettings
from hil.calibration.states import States
from hil.channels.seam import Channel, Forecasts, Knows, Measures, beneath, capability
from hil.common.errors import InputError, RunError
from hil.common.layout import Layout, take
from hil.common.seeds import stream
from hil.data.sets import Split, Task
from hil.layers.surfaces import SurfaceWeights
from hil.planning.budget import Budget, exact
from hil.report.exhibits import Findings
from hil.systems.lola import exhibits
from hil.systems.lola.codes import PacketCode
from hil.systems.lola.rounds import Rounds, Scene
from hil.systems.lola.settings import LolaSettings
from hil.systems.lola.survey import Survey
from hil.systems.lola.uplink import PatternPlan, Stopwatch, Uplink, lengths_of
from hil.training import gradient, trainers
from hil.training.capabilities import IdleRule, Traffic
from hil.training.settings import TrainingSettings
from hil.training.system import MAIN, System
from hil.training.tally import Accuracy, Tally

_FOCUS_RATE = 0.2
_TIMED_WRITES = 9
_TYPICAL_TRIALS = 8  # lengths that run to the end of a race, for the estimate of bench time


def numbered(train: Tensor, test: Tensor) -> tuple[Split, Split]:
    """Splits of these targets whose inputs are numbers: rounds from 0 up, training from -1 down."""
    return Split(-1 - torch.arange(len(train)), train), Split(torch.arange(len(test)), test)


class Lola(System):
    """A test sample is one round. A subclass is the `Scene`, and may train networks for it.

    State 0 of the surfaces is focused on all sensors at once, and each other state on one.
    """

    settings: LolaSettings
    _forecast: Survey  # the last that was made on a twin
    controls = ("uncalibrated", "scrambled", "fixed_surface")

    def __init__(
        self, settings: LolaSettings, layout: Layout, task: Task, continuous: bool = False
    ) -> None:
        super().__init__(settings, layout, task)
        self.seed, self._test_rounds = torch.initial_seed(), len(task.test)
        self.budget = settings.budget_on(layout)
        self.code = None if settings.code == "ideal" else PacketCode(settings)
        self.in_the_air = (
            "the packets, which the surfaces focus" if self.code else "nothing: losses are drawn"
        )
        self.most_views = self._checked_lengths()
        self.sensors = min(layout.tx, self.budget.slots(self.most_views))
        apart = self.sensors > 1 and settings.patterns != "shared"
        self.states = SurfaceWeights(layout, 1 + apart * self.sensors, continuous)
        self.host, self._main = Stopwatch(), True
        self._surveys: dict[str, Survey] = {}
        self._switch_s: Fraction | None = None
        self._rounds_sent, self._bench_s = 0, 0.0

    @property
    def length(self) -> int:
        """The test set's packet length."""
        return self._length(self._surveys["focused"])

    @classmethod
    def variant(
        cls, name: str, settings: LolaSettings, layout: Layout, task: Task, continuous: bool
    ) -> System:
        """A control plans its own packets, but does not try every rule's length."""
        control = cls(settings, layout, task, continuous)
        control._main = False
        return control

    def idle_rules(self, on_a_bench: bool) -> list[IdleRule]:
        return self.settings.idle_rules(self.sensors)

    def check_channel(self, fading: FadingSettings | None, folder: Path) -> None:
        if self.settings.power_limit_db is not None and (not fading or fading.fresh):
            raise InputError(
                "model.power_limit_db is for the steady channel that inversion leaves; here the "
                "sensors send at one power, and invert nothing"
            )
        if fading:
            return
        if not self.code:
            raise InputError("a bench sends real packets; set model.code to polar or ldpc")
        if self.settings.bandwidth_khz != LolaSettings().bandwidth_khz:
            raise InputError(
                "on a bench, sample_rate_hz and link.tones set the rate; drop model.bandwidth_khz"
            )

    def before_training(self, channel: Channel) -> None:
        """Focus in steps of their own, so that the pattern does not depend on the data's size."""
        if not all(parameter.requires_grad for parameter in self.states.parameters()):
            return
        exact, one = gradient.backpropagation(self, channel), -torch.ones(1)
        steps, rates = (
            self.settings.focus_steps,
            TrainingSettings(surface_learning_rate=_FOCUS_RATE),
        )
        with trainers.seeded(self.seed, "focus"):
            gradient.descend(self, exact, Split(one, one), steps, rates, "Focusing", True)
        self.zero_grad()

    def forward(self, inputs: Tensor, channel: Channel) -> Tensor:
        """Each round's decision, one-hot. Training samples give their loss."""
        air = beneath(channel)
        if inputs[0] < 0:
            # The networks never meet the air, so steps on a bench or on the codes only focus.
            if self.training and not capability(air, Measures):
                return self.network_loss(-1 - inputs.long())
            return self._focus_loss(channel).expand(len(inputs))
        if capability(air, Forecasts):
            survey = self._forecast = self._best(self._focused(air))
        else:
            survey = self._surveys["focused"]
        rounds, uplink = survey.rounds, survey.uplink
        if any(
            not s.response.equal(uplink.patterns.states[n].response)
            for n, s in self.states().items()
        ):
            # The surface was scrambled, so the receiver sounds again.
            patterns = replace(uplink.patterns, states=self._held())
            rounds = self._survey(patterns, uplink.budget, air).rounds
        started_s = _bench_time_s(air)
        decided = rounds.decide(channel, inputs.long().cpu().numpy(), self._length(survey))
        if survey is self._surveys.get("focused"):
            self._rounds_sent += len(inputs)
            self._bench_s += _bench_time_s(air) - started_s
        return nn.functional.one_hot(torch.from_numpy(decided), len(self.classes)).float()

    def network_loss(self, rows: Tensor) -> Tensor:
        """The loss of each of these training samples."""
        return torch.zeros_like(rows, dtype=torch.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.mean()

    @torch.no_grad()
    def before_test(self, channel: Channel) -> None:
        settings, air = self.settings, beneath(channel)
        if bench := capability(air, Measures):
            self._switch_s = _switching_time_s(bench.bench)
        surveys, main = self._focused(air), self._main
        for survey in surveys if main or settings.packet_length == "measured" else ():
            survey.measure(air)
        focused = self._best(surveys)
        self._surveys = {"focused": focused}
        if main and settings.trial_rounds:
            focused.race(air, settings.brute_force)
            if settings.unfocused_patterns:
                unfocused = self._surveys["unfocused"] = self._unfocused(air)
                unfocused.measure(air)
                unfocused.race(air, brute_force=False)
        focused.uplink.host.clear()
        self._rounds_sent, self._bench_s = 0, 0.0

    def extra_metrics(self, name: str, tally: Tally, draws: int) -> dict[str, Any]:
        assert isinstance(tally, Accuracy)
        # Only the system knows which images its rounds share.
        survey = self._forecast if name == "on_the_twin" else self._surveys["focused"]
        interval = survey.rounds.interval(tally.right.by_draw(draws), self._length(survey))
        rules = exhibits.compared(self._surveys, self.length) if name == MAIN else {}
        return {
            "accuracy": {rule: score["accuracy"] for rule, score in rules.items()},
            "intervals": {name: interval} | {rule: s["interval"] for rule, s in rules.items()},
        }

    def findings(self, systems: Mapping[str, System], tally: Tally) -> Findings:
        host_s = self._surveys["focused"].uplink.host
        spent = {part: seconds / max(self._rounds_sent, 1) for part, seconds in host_s.items()}
        bench_s = self._bench_s / max(self._rounds_sent, 1)
        timing = exhibits.Timing({**self.host, **spent}, bench_s, self._switch_s)
        return exhibits.findings(self._surveys, self.length, timing)

    def traffic(self, samples: int) -> Traffic:
        """A round fills the deadline. The survey is shared out over the test rounds."""
        settings, budget = self.settings, self.budget
        trials = min(settings.trial_rounds, self._test_rounds) * (_TYPICAL_TRIALS + 4)
        packets = settings.packets * len(lengths_of(budget, self.code)) / 8
        symbols = (budget.longest() + budget.pilots) / budget.tones
        return Traffic(1, round(samples * symbols * (1 + (trials + packets) / self._test_rounds)))

    def _checked_lengths(self) -> int:
        """Refuse a deadline or a length that cannot work, and give the most views that fit."""
        settings, budget = self.settings, self.budget
        if not (lengths := lengths_of(budget, self.code)):
            raise InputError(
                f"no packet fits model.deadline_ms = {settings.deadline_ms:g}; the shortest "
                f"deadline that would do is {budget.latency_ms(lengths.start, 1):.12g} ms, and "
                "that only at a high SNR"
            )
        if isinstance(settings.packet_length, int) and settings.packet_length not in lengths:
            raise InputError(
                f"model.packet_length must be {lengths[0]} to {lengths[-1]}, in steps of "
                f"{lengths.step}, to suit the code, the tones and the deadline"
            )
        return int(budget.views(np.array(lengths[:1]))[0])

    def _length(self, survey: Survey) -> int:
        asked = self.settings.packet_length
        return asked if isinstance(asked, int) else survey.chosen[asked]

    def _focus_loss(self, channel: Channel) -> Tensor:
        """Logarithms share the surface out fairly between the sensors."""
        assert isinstance(channel, Knows)
        power = channel.response(self.states()).abs().square().mean((1, 2))[:, : self.sensors]
        logs = torch.log(power + 1e-30)
        return -logs[0].mean() - logs[1:].diagonal().sum() / self.sensors

    def _held(self) -> States:
        return {
            name: replace(state, response=state.response.detach())
            for name, state in self.states().items()
        }

    def _best(self, surveys: list[Survey]) -> Survey:
        return max(surveys, key=lambda survey: survey.planned(self._length(survey)))

    def _focused(self, air: Channel) -> list[Survey]:
        """One pattern for all sensors and, if a slot has time to switch, one for each."""
        settings, ports, surveys = self.settings, np.arange(self.sensors)[None], []
        switch_s = self._switch_s
        if settings.switch_ms is not None:
            switch_s = exact(settings.switch_ms) / 1000
        forced = settings.patterns == "each" and self.states.count > 1
        if not forced:
            surveys.append(
                self._survey(PatternPlan("shared", self._held(), 0 * ports), self.budget, air)
            )
        if forced or (self.states.count > 1 and switch_s is not None):
            budget = replace(self.budget, switch_s=switch_s or Fraction())
            lengths, asked = lengths_of(budget, self.code), settings.packet_length
            if asked in lengths if isinstance(asked, int) else lengths:
                surveys.append(
                    self._survey(PatternPlan("each", self._held(), 1 + ports), budget, air)
                )
            elif forced:
                raise RunError(
                    f"the surface takes {float(budget.switch_s) * 1e3:.3g} ms to switch, which "
                    "leaves no time for the packet; set model.patterns to auto or shared"
                )
        return surveys

    def _survey(self, patterns: PatternPlan, budget: Budget, air: Channel) -> Survey:
        uplink = Uplink(self.settings, budget, self.code, patterns, air)
        return Survey(Rounds(cast(Scene, self), uplink), thorough=patterns.name != "unfocused")

    def _unfocused(self, air: Channel) -> Survey:
        count = self.settings.unfocused_patterns
        with torch.random.fork_rng(devices=[]):
            weights = SurfaceWeights(self.layout, count, self.states.continuous)
        weights.to(next(self.parameters()).device).scramble(stream(self.seed, "unfocused"))
        patterns = PatternPlan(
            "unfocused", weights(), np.arange(count)[:, None].repeat(self.sensors, 1)
        )
        return self._survey(patterns, self.budget, air)


def _bench_time_s(air: Channel) -> float:
    return measuring.bench.elapsed_s if (measuring := capability(air, Measures)) else 0.0


def _switching_time_s(bench: Bench) -> Fraction:
    """The median time to write a new pattern and let it settle, to a tenth of a microsecond."""
    patterns, times_s = bench.layout.random_codes(_TIMED_WRITES, stream(0, "switching")), []
    for index in range(_TIMED_WRITES):
        started_s, writes = bench.elapsed_s, bench.writes
        bench.write(take(patterns, index))
        times_s += [bench.elapsed_s - started_s] * (bench.writes - writes)
    return exact(round(float(np.median(times_s)), 7))
