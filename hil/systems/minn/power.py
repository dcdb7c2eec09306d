"""The transmit power: fixed, falling during training, or learned from the receiver's position."""

import math

import torch
from torch import Tensor, nn

from hil.channels.models import one_fade
from hil.channels.seam import Channel
from hil.common.units import decibels
from hil.systems.minn.settings import MinnSettings
from hil.systems.networks import dense

_FALLEN = 0.5  # the share of training by which a falling level has arrived
_GAMMA_FROM = 0.8  # the share of training after which the multiplier is averaged
_WIDTH = 32
_PACE = 2.0  # nepers for each unit of the network's output
_TRAVEL = 40.0  # nepers by which a penalised mean could fall over the whole of training
_MAX_STEP = 0.1  # of those nepers, in one step
_GUESSING = 0.95  # of a blind guess's loss, above which the networks have learned nothing
_FADES, _ROUNDS = 128, 64
_KEPT = 300


def level_db(settings: MinnSettings, done: float) -> float:
    """The power, or its mean or ceiling, when a share `done` of the training is over."""
    if settings.power_control in ("fixed", "penalised"):
        return settings.power_db
    share = (done - settings.warm_up) / (_FALLEN - settings.warm_up)
    return settings.power_db * min(1.0, max(0.0, share))


class LearnedPower(nn.Module):
    """Each fade's power, as a share of the full level, which it never passes.

    A network shares out a mean power among the positions. Under a limit, the slope of the loss
    against that mean is the Lagrange multiplier: the gamma whose penalty would give the same mean.
    Under a penalty, the mean goes down that slope in bounded steps. Adam's would overshoot to a
    power at which nothing arrives, and from which no gradient leads back. Networks that still only
    guess show no slope at any power either, so the mean rises while they do.
    """

    centre_m: Tensor
    spread_m: Tensor
    log_mean: Tensor  # of the unscaled powers
    slopes: Tensor  # against the mean power: their sum and count
    log_level: Tensor  # of a penalised mean, from its ceiling
    paced: Tensor  # the share of training at the last step

    def __init__(self, settings: MinnSettings) -> None:
        super().__init__()
        self.settings, self.penalised = settings, settings.power_control == "penalised"
        last = nn.Linear(_WIDTH, 1, bias=False)
        nn.init.zeros_(last.weight)
        self.layers = nn.Sequential(*dense(3, _WIDTH, _WIDTH), nn.ReLU(), last)
        self.register_buffer("centre_m", torch.zeros(3))
        self.register_buffer("spread_m", torch.ones(()))
        self.register_buffer("log_mean", torch.zeros(()))
        self.register_buffer("slopes", torch.zeros(2))
        self.register_buffer("log_level", torch.zeros(()))
        self.register_buffer("paced", torch.zeros(()))
        self._guessing = torch.tensor(False)
        self.reset()

    def reset(self) -> None:
        """Count the power that is sent from here."""
        self._total, self._samples = 0.0, 0
        self.sent: list[list[float]] = []  # the first positions, each with its power

    def forward(self, rx_m: Tensor | None, done: float) -> Tensor:
        """`[fades or 1]` for the receiver at `rx_m` `[fades, 3]`, or standing still."""
        level = 10 ** (level_db(self.settings, done) / 10)
        ceiling, mean = level if self.penalised else 1.0, level * self.log_level.exp()[None]
        if done < self.settings.warm_up:
            return mean
        logits, log_mean = self._logits(rx_m), self.log_mean
        if self.training:
            log_mean = logits.logsumexp(0) - math.log(len(logits))
            self.log_mean.copy_(log_mean.detach())
            if torch.is_grad_enabled() and done < 1:  # steps on a bench leave the mean as it is
                mean.requires_grad_().register_hook(lambda slope: self._follow(slope[0], done))
        return (mean * (logits - log_mean).exp()).clamp(1e-20, ceiling)

    def note_loss(self, loss: Tensor, blind_loss: Tensor) -> None:
        """Take a training batch's loss, and that of the best guess that ignores the inputs."""
        self._guessing = loss.detach() > _GUESSING * blind_loss

    def count(self, power: Tensor, rx_m: Tensor | None) -> None:
        """Note each tested sample's `power`."""
        self._total, self._samples = (
            self._total + float(power.detach().sum()),
            self._samples + len(power),
        )
        if rx_m is not None and len(self.sent) < _KEPT:
            self.sent += torch.cat([rx_m, power[:, None]], 1)[:_KEPT].tolist()

    @property
    def mean_db(self) -> float | None:
        return decibels(self._total / self._samples) if self._samples else None

    @property
    def gamma(self) -> float | None:
        """The penalty that was given, or the one that was found."""
        total, count = self.slopes.tolist()
        if self.penalised:
            return self.settings.gamma
        return max(0.0, -total / count) if count else None

    @torch.no_grad()
    def before_training(self, channel: Channel) -> None:
        """Scale the positions by those of training."""
        if (rx_m := _positions(channel, 1)) is not None:
            self.centre_m.copy_(rx_m.mean(0))
            self.spread_m.copy_((rx_m - self.centre_m).square().mean().sqrt().clamp_min(1e-6))

    @torch.no_grad()
    def after_training(self, channel: Channel) -> None:
        """Meet the limit over many positions, rather than over the last batch."""
        logits = self._logits(_positions(channel, _ROUNDS))
        self.log_mean.copy_(logits.logsumexp(0) - math.log(len(logits)))

    def _logits(self, rx_m: Tensor | None) -> Tensor:
        place_m = self.centre_m[None] if rx_m is None else rx_m
        return _PACE * self.layers((place_m - self.centre_m) / self.spread_m)[:, 0]

    def _follow(self, slope: Tensor, done: float) -> None:
        if self.penalised:
            step = (_TRAVEL * (done - self.paced)).clamp_max(_MAX_STEP) * min(1.0, 4 * (1 - done))
            fall = torch.where(self._guessing, -1.0, (1 + slope / self.settings.gamma).clamp(-3, 3))
            self.log_level.sub_(step * fall).clamp_max_(0)
            self.paced.fill_(done)
        elif done > _GAMMA_FROM:
            self.slopes += torch.stack([slope, torch.ones_like(slope)])


def _positions(channel: Channel, rounds: int) -> Tensor | None:
    drawn = []
    for _ in range(rounds):
        with one_fade(channel, _FADES) as links:
            if links is None or links.rx_m is None:
                return None
            drawn.append(links.rx_m)
    return torch.cat(drawn)
