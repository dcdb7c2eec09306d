"""A MIMO link whose beamforming is done by the surfaces, and its baselines."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hil.calibration.fading import FadingSettings
from hil.calibration.states import States, SurfaceState
from hil.channels.seam import Apertures, Channel, HasModes, model_of, symbol_power
from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.data.sets import DataSettings, Split, Task
from hil.layers.surfaces import SurfaceWeights
from hil.systems.sis import objectives
from hil.systems.sis.detection import TINY, Reception, estimate, pilots, power
from hil.systems.sis.errors import ErrorRates
from hil.systems.sis.modulation import block_data, constellation
from hil.systems.sis.settings import SisSettings
from hil.training.capabilities import IdleRule, Traffic
from hil.training.system import MAIN, System
from hil.training.tally import Tally

MAX_BLOCKS = 2**23  # in each split, so that every block's number is exact as a float
_TRAIN_BLOCKS, _TEST_BLOCKS = 1024, 16384
_SOUNDED_BLOCKS = 512
_ALIGNMENT_SWEEPS = 8
_FADE_TRIES = 16  # a file of few channels can give the same one twice
# The penalty for neglected streams fades out over these. Capacity may gain by dropping a stream.
_EARLY_STEPS = {"cross-entropy": 2000, "spectral-efficiency": 300}


class Sis(System):
    """One fixed state of the surfaces carries parallel streams. A sample is one block."""

    Settings = SisSettings
    controls = ("uncalibrated", "scrambled")
    points: Tensor
    pilots: Tensor
    mean_response: Tensor
    singular_values: Tensor
    steps: Tensor

    def __init__(
        self, settings: SisSettings, layout: Layout, task: Task, continuous: bool = False
    ) -> None:
        super().__init__(settings, layout, task)
        most = min(layout.tx, layout.rx)
        self.streams = streams = settings.streams or most
        if streams > most:
            raise InputError(
                f"model.streams is {streams}, but {layout.tx} transmit and {layout.rx} receive "
                f"ports allow only {most}; use a bench with more ports, or ask for the smaller "
                f"experiment with model.streams = {most}"
            )
        self.in_the_air = (
            f"the precoding and combining of {streams} streams that the surfaces do"
            if streams > 1
            else "the focusing of one stream, with no others to separate it from"
        )
        self._fades = False
        self._objective = objective = settings.objective
        if isinstance(objective, str) and not (
            objective in objectives.BUILT_IN or objective.startswith(objectives.UNSTORED)
        ):
            self._objective = objectives.imported(objective)
        wants_modes = objective == "svd-gap" or {"svd_fit", "digital_svd"} & {*settings.baselines}
        if wants_modes and not layout.is_pair:
            raise InputError("the SVD designs need just two surfaces, in series (antennas.routes)")
        self.states = SurfaceWeights(layout, continuous=continuous)
        self._joint, self._baseline = settings.detector == "joint", ""
        ports = layout.rx if self._joint else streams
        self.precoder = _selection(layout.tones, layout.tx, streams, settings.precoder)
        self.combiner = _selection(layout.tones, layout.rx, ports, settings.combiner)
        self.register_buffer("points", constellation(settings.modulation), persistent=False)
        self.register_buffer("pilots", pilots(streams, settings.pilot_repeats * streams), False)
        self.register_buffer("mean_response", torch.zeros(1, layout.tones, ports, streams) + 0j)
        self.register_buffer("singular_values", torch.ones(layout.tones, streams))
        self.register_buffer("steps", torch.zeros(()))

    @property
    def in_software(self) -> str:  # type: ignore[override]
        known = "each block's pilots" if self.settings.tracks else "training"
        parts = [f"a {part}" for part in ("precoder", "combiner") if getattr(self.settings, part)]
        decisions = "joint decisions" if self._joint else "a decision at each antenna"
        return ", ".join([*parts, f"{decisions}, with gains from {known}"])

    @classmethod
    def make_task(cls, settings: DataSettings, data_dir: str | Path | None) -> Task:
        """There is no data set: a sample is the number from which a block's symbols are drawn."""
        sizes = settings.train_samples or _TRAIN_BLOCKS, settings.test_samples or _TEST_BLOCKS
        if max(sizes) > MAX_BLOCKS:
            raise InputError(f"data: a link is trained or tested on at most {MAX_BLOCKS:,} blocks")
        train, test = torch.arange(sizes[0]) + MAX_BLOCKS, torch.arange(sizes[1])
        return Task(Split(train, train), Split(test, test), generated=True)

    @classmethod
    def baselines(cls, settings: SisSettings) -> tuple[str, ...]:
        return tuple(dict.fromkeys(settings.baselines))

    @classmethod
    def variant(
        cls, name: str, settings: SisSettings, layout: Layout, task: Task, continuous: bool
    ) -> System | None:
        if name not in settings.baselines:
            return None
        link = cls(settings, layout, task, continuous)
        link._baseline = name
        if name == "svd_fit":
            link._objective = "svd-gap"
        else:
            (link if name == "digital_svd" else link.states).requires_grad_(False)
        return link

    def check_channel(self, fading: FadingSettings | None, folder: Path) -> None:
        if fading is None and "digital_svd" in self.settings.baselines:
            raise InputError("the digital_svd baseline needs a fading model; leave it out")

    def idle_rules(self, on_a_bench: bool) -> list[IdleRule]:
        return [
            (("precoder",), self.layout.tx == 1, "two or more transmit ports"),
            (("combiner",), self.layout.rx == 1, "two or more receive ports"),
        ]

    def before_training(self, channel: Channel) -> None:
        if isinstance(self._objective, str) and self._objective not in objectives.BUILT_IN:
            raise InputError(f"model.objective was the {self._objective}; pass it again to train")
        if self._objective == "svd-gap":
            assert isinstance(channel, HasModes)
            values = channel.singular_values(self.streams).square().mean(0).sqrt()
            self.singular_values.copy_(values / values.max())
        if self._baseline == "alignment":
            self._align(channel)

    @torch.no_grad()
    def after_training(self, channel: Channel) -> None:
        if not self.settings.tracks:
            self.mean_response.copy_(self._sounded(self.states(), channel))

    @torch.no_grad()
    def before_test(self, channel: Channel) -> None:
        """Find whether each block has a fade of its own, and leave the test's draws as they are."""
        if model := model_of(channel):
            states, start = self.states(), model.generator.get_state()
            self._fades = any(
                not model.response(states).equal(model.response(states)) for _ in range(_FADE_TRIES)
            )
            model.generator.set_state(start)

    def forward(self, inputs: Tensor, channel: Channel) -> Tensor:
        """`[blocks, rows, tones, ports]`: the pilots heard, the symbols, and the mean response."""
        sent = torch.cat([self._pilot_blocks(len(inputs)), self.points[self._labels(inputs)]], 1)
        mean = self.mean_response.permute(0, 3, 1, 2).expand(len(inputs), -1, -1, -1)
        return torch.cat([self._send(self.states(), sent, channel), mean], 1)

    def reception(self, outputs: Tensor, blocks: Tensor) -> Reception:
        """What the detector makes of `forward`'s outputs for these block numbers."""
        level = (power(outputs.detach()[:, : -self.streams]).mean() + TINY**1.5).sqrt()
        sizes = [len(self.pilots), self.settings.uses, self.streams]
        preamble, received, mean = (outputs.to(self.points.device) / level).split(sizes, 1)
        response, noise_power = estimate(preamble, self.pilots)
        assumed = response
        if not self.settings.tracks:
            assumed = response.mean(0, True) if self.training else mean[:1].permute(0, 2, 3, 1)
        labels = self._labels(blocks.to(self.points.device))
        return Reception(self.points, labels, received, response, assumed, noise_power, self._joint)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        reception = self.reception(outputs, targets)
        if self._objective == "svd-gap":
            return objectives.svd_gap(reception.response, self.singular_values)
        if isinstance(self._objective, str):
            self.steps += self.training
            early = (1 - self.steps / _EARLY_STEPS[self._objective]).clamp_min(0) * self.training
            penalty = early * objectives.neglect(reception)
            if self._objective == "cross-entropy":
                return objectives.cross_entropy(reception) + penalty
            return penalty - objectives.spectral_efficiency(reception)
        loss = self._objective(reception)
        if not isinstance(loss, Tensor) or loss.ndim or not loss.is_floating_point():
            raise InputError("model.objective must return one real number, as a torch tensor")
        return loss

    def tally(self) -> Tally:
        return ErrorRates(self.reception, self._fades)

    def extra_metrics(self, name: str, tally: Tally, draws: int) -> dict[str, Any]:
        assert isinstance(tally, ErrorRates)
        facts = tally.facts(draws)
        # A logarithmic plot needs the least rate that so many symbols resolve, whatever the fades.
        resolved = 1 - 0.05 ** (draws / tally.symbols.trials)
        metrics = {"errors": {name: facts}, "ser_or_bound": {name: tally.value or resolved}}
        if name != MAIN:
            return metrics
        return {
            **metrics,
            "ser": tally.value,
            "ber": facts["ber"],
            "evm": facts["evm"],
            "intervals": {"ser": tally.interval(), "ber": facts["ber_interval"]},
            "model": {
                "modulation": self.settings.modulation,
                "streams": self.streams,
                "objective": objectives.name_of(self.settings.objective),
            },
        }

    def receiver_parameters(self) -> Iterator[nn.Parameter]:
        return iter([self.combiner] * self.settings.combiner)

    def traffic(self, samples: int) -> Traffic:
        return Traffic(1, samples * (len(self.pilots) + self.settings.uses))

    def _send(self, states: States, symbols: Tensor, channel: Channel) -> Tensor:
        """Unit-power `symbols` `[blocks, uses, tones, streams]`, to the detector's ports."""
        if self._baseline == "digital_svd":
            assert isinstance(channel, Apertures)
            return channel.over_modes(symbols / self.streams**0.5)
        precoder, combiner = map(torch.view_as_complex, (self.precoder, self.combiner))
        precoder = precoder / torch.linalg.matrix_norm(precoder, keepdim=True)
        sent = torch.einsum("txs,buts->butx", precoder, symbols)
        # A short batch of QAM can pass the power limit by chance. The receiver knows the back-off.
        excess = symbol_power(sent.detach()).mean().clamp_min(1).sqrt()
        return torch.einsum("trp,butr->butp", combiner, channel(states, sent / excess) * excess)

    def _labels(self, blocks: Tensor) -> Tensor:
        shape = (self.settings.uses, self.layout.tones, self.streams)
        return block_data(blocks, math.prod(shape), len(self.points)).view(-1, *shape)

    def _pilot_blocks(self, blocks: int) -> Tensor:
        return self.pilots[:, None].expand(blocks, -1, self.layout.tones, -1)

    def _sounded(self, states: States, channel: Channel) -> Tensor:
        """The mean response `[1, tones, ports, streams]`."""
        heard = self._send(states, self._pilot_blocks(_SOUNDED_BLOCKS), channel)
        return estimate(heard.mean(0, keepdim=True), self.pilots)[0]

    def _align(self, channel: Channel) -> None:
        """Turn each layer's cells in turn so that every stream adds in phase at its own antenna.

        The response is linear in one layer, so the gradient's angle is that layer's closed form.
        Interference between the streams plays no part.
        """
        surfaces = self.layout.surfaces.items()
        layers = [(name, layer) for name, spec in surfaces for layer in range(spec.layers)]
        for name, layer in layers * _ALIGNMENT_SWEEPS:
            states = dict(self.states())
            free = states[name].response.detach().requires_grad_()
            states[name] = SurfaceState(free, states[name].codes)
            gains = self._sounded(states, channel).diagonal(dim1=-2, dim2=-1)
            (slope,) = torch.autograd.grad(torch.log(power(gains) + TINY**1.5).sum(), free)
            cells = self.states.cells[name]
            cells.wanted.data[:, layer] = cells.summed(slope)[:, layer].sgn()


def _selection(tones: int, ports: int, streams: int, trained: bool) -> nn.Parameter:
    """A matrix on each tone, as real pairs, that starts by giving each stream its own port."""
    matrix = torch.eye(ports, streams, dtype=torch.complex64).repeat(tones, 1, 1)
    return nn.Parameter(torch.view_as_real(matrix), requires_grad=trained)
