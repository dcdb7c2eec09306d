"""The `[model]` table of a MINN."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from hil.channels.knowledge import Kind
from hil.common.errors import InputError
from hil.systems.networks import NetworkSettings, Width
from hil.training.capabilities import IdleRule

PAPER_GAMMA = 0.01

Baseline = Literal["no_surface", "free_knowledge", "infer_then_transmit", "transmit_then_infer"]


class MinnSettings(NetworkSettings):
    """The defaults are the static, channel-agnostic MINN at full power."""

    surface: Literal["static", "controller", "none"] = "static"
    aware: Literal["neither", "transmitter", "receiver", "both"] = "neither"
    knowledge: Kind = "estimated"
    knowledge_probes: int | None = Field(None, ge=2)
    knowledge_width: Width = 64
    refresh_samples: PositiveInt = 2048  # that one estimate serves on a bench
    samples_per_fade: PositiveInt = 1  # in training
    room_change: float = Field(0.0, ge=0, le=1)  # the most of a twin that training draws anew
    power_db: float = Field(0.0, le=0, ge=-100)  # below the bench's transmit level
    power_control: Literal["fixed", "falling", "penalised", "limited"] = "fixed"
    gamma: PositiveFloat = PAPER_GAMMA  # the penalty on the power, as a share of the full level
    warm_up: float = Field(0.15, ge=0, le=0.4)  # the share of training before the power changes
    baselines: tuple[Baseline, ...] = ()
    baseline_uses: int = Field(1, ge=1, le=64)  # channel uses for each sample of a digital link
    code_bits: int = Field(128, ge=1, le=4096)  # the most that the auto-encoder sends
    costs: bool = False
    processor_w: PositiveFloat | None = None  # for an estimate where no counter measures energy

    @property
    def informed(self) -> bool:
        """Whether any part is given knowledge of the channel."""
        return self.aware != "neither" or self.surface == "controller"

    def idle_rules(self, on_a_bench: bool) -> list[IdleRule]:
        restores = "transmit_then_infer" in self.baselines
        digital = restores or "infer_then_transmit" in self.baselines
        return [
            *self.idle_network_rules(),
            (("knowledge", "knowledge_width"), not self.informed, "an aware or controlled MINN"),
            (
                ("refresh_samples",),
                not (self.informed and on_a_bench),
                "an aware or controlled MINN on a bench",
            ),
            (
                ("samples_per_fade",),
                on_a_bench and not self.room_change,
                "a fading model, or a twin with room_change",
            ),
            (("warm_up",), self.power_control == "fixed", "a power_control other than 'fixed'"),
            (("baseline_uses",), not digital, "the baselines that send bits"),
            (("code_bits",), not restores, "the transmit_then_infer baseline"),
        ]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        penalised, estimated = self.power_control == "penalised", self.knowledge == "estimated"
        for wrong, message in (
            (
                self.gamma != PAPER_GAMMA and not penalised,
                "gamma is for power_control = 'penalised'",
            ),
            (
                self.power_control in ("falling", "limited") and not self.power_db,
                f"power_control = {self.power_control!r} needs a power_db below 0, the full level",
            ),
            (
                self.knowledge_probes and not (self.informed and estimated),
                "knowledge_probes is for an aware or controlled MINN with estimated knowledge",
            ),
            (
                self.surface == "none"
                and (self.knowledge_probes or "no_surface" in self.baselines),
                "surface = 'none' has no use for knowledge_probes or the no_surface baseline",
            ),
            (
                "free_knowledge" in self.baselines and not self.informed,
                "the free_knowledge baseline is for an aware or controlled MINN",
            ),
            (self.processor_w and not self.costs, "processor_w is for costs = true"),
        ):
            if wrong:
                raise InputError(message)
        return self
