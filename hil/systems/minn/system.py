"""The metasurfaces-integrated neural network (MINN), in every variant."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hil.calibration.fading import FadingSettings
from hil.channels.changes import ChangedRoom
from hil.channels.knowledge import Knowledge
from hil.channels.models import Wire, held_links
from hil.channels.seam import Channel, Forecasts, Measures, capability
from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.data.sets import Task
from hil.layers.level import ReceiverGain, to_symbols
from hil.layers.surfaces import SurfaceWeights
from hil.report.exhibits import Findings
from hil.systems.minn import findings
from hil.systems.minn.edge import Blocks, EdgeSystem
from hil.systems.minn.informed import JOINT_WIDTH, Controller, Features, Head
from hil.systems.minn.power import LearnedPower, level_db
from hil.systems.minn.rivals import RIVALS
from hil.systems.minn.settings import MinnSettings
from hil.systems.networks import decoder_layers, encoder
from hil.training.capabilities import IdleRule, Traffic
from hil.training.system import System
from hil.training.tally import Tally

# How the variants beside the main one differ from it.
_CHANGES: dict[str, dict[str, Any]] = {
    "digital": {"surface": "static", "aware": "neither", "power_control": "fixed"},
    "no_surface": {"surface": "none"},
    "free_knowledge": {"knowledge": "free"},
}


class Minn(EdgeSystem):
    """An encoder, the surfaces and a decoder. A sample is one channel use."""

    knowledge: Knowledge | None
    sender_head: Head | None
    receiver_head: Head | None
    controller: Controller | None
    log_prior: Tensor
    target_mean: Tensor
    target_spread: Tensor

    def __init__(
        self, settings: MinnSettings, layout: Layout, task: Task, continuous: bool = False
    ) -> None:
        super().__init__(settings, layout, task)
        sent, received = 2 * layout.tones * layout.tx, 2 * layout.tones * layout.rx
        aware_tx, aware_rx = (settings.aware in (e, "both") for e in ("transmitter", "receiver"))
        self.encoder = encoder(settings, task.train, JOINT_WIDTH if aware_tx else sent)
        self.states = SurfaceWeights(layout, continuous=continuous)
        layers = decoder_layers(settings, received, JOINT_WIDTH if aware_rx else task.outputs)
        self.decoder = nn.Sequential(ReceiverGain(), *layers)
        self.knowledge = self.sender_head = self.receiver_head = self.controller = None
        if settings.informed:
            self._inform(sent if aware_tx else 0, task.outputs if aware_rx else 0)
        learned = settings.power_control in ("penalised", "limited")
        self.power = LearnedPower(settings) if learned else None
        self.holds_fades = settings.informed or learned
        self.states.in_use = settings.surface != "none"
        self.states.static = settings.surface == "static"
        self.in_the_air, self.in_software = findings.operations(settings)
        self._done, self.on_a_bench = 1.0, False
        if task.classes:
            counts = task.train.targets.bincount(minlength=len(task.classes)).clamp_min(1)
            self.register_buffer("log_prior", (counts / counts.sum()).log(), persistent=False)
        else:
            targets = task.train.targets
            self.register_buffer("target_mean", targets.mean(0))
            self.register_buffer("target_spread", targets.var(0, correction=0).mean().sqrt())

    def _inform(self, sent: int, outputs: int) -> None:
        settings, width = self.settings, self.settings.knowledge_width
        self.knowledge = Knowledge(
            self.layout,
            settings.knowledge,
            settings.knowledge_probes,
            settings.surface != "none",
            settings.refresh_samples,
        )
        self.features = Features(self.knowledge.sizes)
        size = self.features.size
        self.sender_head = Head(size, width, sent) if sent else None
        self.receiver_head = Head(size, width, outputs) if outputs else None
        if settings.surface == "controller":
            self.controller = Controller(size, width, self.layout)

    @property
    def _sensing(self) -> list[Knowledge | LearnedPower]:
        return [part for part in (self.knowledge, self.power) if part]

    @classmethod
    def baselines(cls, settings: MinnSettings) -> tuple[str, ...]:
        return tuple(dict.fromkeys(settings.baselines))

    @classmethod
    def variant(
        cls, name: str, settings: MinnSettings, layout: Layout, task: Task, continuous: bool
    ) -> System:
        if name in RIVALS:
            return RIVALS[name](settings, layout, task, continuous)
        if name == "fixed_surface" and settings.surface == "controller":
            settings = settings.model_copy(update={"surface": "static"})
        if name == "digital":
            layout = Wire(layout).layout
        return cls(settings.model_copy(update=_CHANGES.get(name)), layout, task, continuous)

    def idle_rules(self, on_a_bench: bool) -> list[IdleRule]:
        return self.settings.idle_rules(on_a_bench)

    def check_channel(self, fading: FadingSettings | None, folder: Path) -> None:
        settings = self.settings
        if not self.classes and (names := set(settings.baselines) & set(RIVALS)):
            raise InputError(f"the {min(names)} baseline classifies, and these targets are values")
        absent = settings.surface == "none" or "no_surface" in settings.baselines
        wants_links = settings.informed and settings.knowledge == "links"
        if fading is None:
            if wants_links:
                raise InputError(
                    "no probe of a bench can tell the two links apart; set model.knowledge to "
                    "'estimated', for their cascade"
                )
            return
        if settings.room_change:
            raise InputError(
                "model.room_change is for a bench's twin; a fading model has its fades"
            )
        if self.layout.is_pair and (self.holds_fades or absent or settings.baselines):
            raise InputError("on two fading surfaces in series, a MINN is static and agnostic")
        offered = fading.variables(folder)
        if absent and "direct" not in offered:
            raise InputError("without a surface nothing arrives: the fading has no direct path")
        if wants_links and "into" not in offered:
            raise InputError("the channels file has no links; set model.knowledge to 'free'")

    def answer(self, inputs: Tensor, channel: Channel, blocks: Blocks) -> Tensor:
        forecasts = capability(channel, Forecasts) is not None
        if self.training and self.settings.room_change and forecasts:
            channel = ChangedRoom(channel, blocks.count, self.settings.room_change)
        links, values, states = held_links(channel), self.encoder(inputs), self.static_states()
        if self.knowledge:
            known = self.features(self.knowledge(channel, links, len(inputs)))
        if head := self.sender_head:
            values = head(values, blocks.spread(head.branch(known)))
        if self.controller:
            states = self.controller(known, self.states)
        if self.power:
            rx_m = links.rx_m if links else None
            power = blocks.spread(self.power(rx_m, self._done))
            symbols = to_symbols(values, self.layout.tones, 0) * power.sqrt().view(-1, 1, 1, 1)
        else:
            symbols = to_symbols(values, self.layout.tones, level_db(self.settings, self._done))
        received = blocks.send(channel, states, symbols)
        if self.power and not self.training:
            self.power.count(power, rx_m)
        elif self.power and self.power.penalised:  # `LearnedPower` follows this term's slope itself
            self.further_loss = self.settings.gamma * power.detach().mean()
        outputs = self.decoder(received)
        if head := self.receiver_head:
            outputs = head(outputs, blocks.spread(head.branch(known)))
        return outputs if self.classes else self.target_mean + self.target_spread * outputs

    def transmit(self, inputs: Tensor) -> Tensor:
        values = self.encoder(inputs)
        if head := self.sender_head:
            values = head(values, values.new_zeros(len(values), head.width))
        return to_symbols(values, self.layout.tones, self.settings.power_db)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.power and self.power.penalised:
            guess = (self.log_prior if self.classes else self.target_mean).expand_as(outputs)
            self.power.note_loss(self.task_loss(outputs, targets), self.task_loss(guess, targets))
        return super().loss(outputs, targets)

    def task_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.classes:
            return super().task_loss(outputs, targets)
        return torch.square((outputs - targets) / self.target_spread).mean()

    def receiver_parameters(self) -> Iterator[nn.Parameter]:
        yield from self.decoder.parameters()
        yield from self.receiver_head.parameters() if self.receiver_head else ()

    def on_training_progress(self, done: float) -> None:
        self._done = done

    def before_training(self, channel: Channel) -> None:
        for part in self._sensing:
            part.before_training(channel)

    def after_training(self, channel: Channel) -> None:
        if self.power:
            self.power.after_training(channel)

    def before_test(self, channel: Channel) -> None:
        for part in self._sensing:
            part.reset()
        self.on_a_bench = capability(channel, Measures) is not None

    def traffic(self, samples: int) -> Traffic:
        probes = self.knowledge.bench_probes(samples) if self.knowledge else 0.0
        return Traffic(1 + (self.settings.surface == "none"), samples, probes)

    def findings(self, systems: Mapping[str, System], tally: Tally) -> Findings:
        others = {name: s for name, s in systems.items() if s is not self and name != "digital"}
        found = [
            findings.of_knowledge(self.knowledge, self.on_a_bench),
            findings.of_power(self.power, self.settings, self.layout, others),
            findings.of_stillness(self.settings, self.on_a_bench),
            findings.of_absence(self.settings, self.on_a_bench),
            findings.of_costs(self, systems),
        ]
        return Findings.joined(found)
