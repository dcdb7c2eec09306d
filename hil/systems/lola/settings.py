"""The `[model]` tables of `lola` and `lola-mixture`."""

from dataclasses import replace
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import Field, field_validator, model_validator

from hil.common.errors import InputError, unknown
from hil.common.layout import Layout
from hil.common.settings import PathText
from hil.link.frame import PREAMBLE_SAMPLES
from hil.link.grid import Grid
from hil.planning.budget import Budget, exact
from hil.planning.settings import MixtureSettings, RoundSettings
from hil.systems.networks import NetworkSettings
from hil.training.capabilities import IdleRule

Rule = Literal["measured", "theory_best", "surrogate", "urllc", "shannon"]
RULES: tuple[Rule, ...] = get_args(Rule)
Modulation = Literal["auto", "4qam", "16qam", "64qam", "256qam"]


class LolaSettings(RoundSettings):
    """The round, its packets, and the comparisons."""

    bits: int = Field(4, ge=1, le=16)
    max_views: int = Field(32, ge=1, le=256)
    pilots: int = Field(8, ge=0, le=4096)
    # "ideal" loses packets as the normal approximation says, and sends none.
    code: Literal["polar", "ldpc", "ideal"] = "polar"
    modulation: Modulation = "auto"
    list_size: Literal[2, 4, 8, 16, 32] = 8
    power_db: float = Field(0.0, le=0, ge=-100)  # of packets, below the bench's transmit level
    focus_steps: int = Field(400, ge=0, le=10**6)
    patterns: Literal["auto", "shared", "each"] = "auto"
    switch_ms: float | None = Field(None, ge=0, le=1e7)  # by default, measured on the bench
    packet_length: Rule | int = "measured"  # of the test set
    packets: int = Field(1024, ge=16, le=10**6)  # for each length's error rate
    trial_rounds: int = Field(2048, ge=0, le=10**7)  # for each rule's accuracy; 0 compares none
    brute_force: bool = True
    unfocused_patterns: int = Field(16, ge=0, le=256)

    @field_validator("code", "modulation", "patterns", mode="before")
    @classmethod
    def _as_papers_write_it(cls, name: Any) -> Any:
        if not isinstance(name, str):
            return name
        return name.lower().replace("-", "").replace(" ", "").replace("qpsk", "4qam")

    @field_validator("packet_length", mode="before")
    @classmethod
    def _a_rule_or_a_length(cls, length: Any) -> Any:
        if isinstance(length, str) and length.lower() not in RULES:
            raise unknown("rule", length, RULES)
        return length.lower() if isinstance(length, str) else length

    @model_validator(mode="after")
    def _can_be_received(self) -> Self:
        if self.code != "ideal" and not self.pilots:
            raise InputError(f"a {self.code} packet needs pilots, to be received by")
        return self

    def idle_rules(self, sensors: int) -> list[IdleRule]:
        """For a channel on which so many `sensors` have a transmit port of their own."""
        apart = "two or more sensors, each with a transmit port and a slot of its own"
        return [
            (("modulation", "packets"), self.code == "ideal", "a polar or ldpc code"),
            (("list_size",), self.code != "polar", "the polar code"),
            (("patterns",), self.patterns == "each" and sensors == 1, apart),
            (("switch_ms",), sensors == 1, apart),
            (("switch_ms",), self.patterns == "shared", "patterns = 'auto' or 'each'"),
            (
                ("unfocused_patterns",),
                self.unfocused_patterns > 0 and not self.trial_rounds,
                "the comparisons, which trial_rounds = 0 turns off",
            ),
        ]

    def budget_on(self, layout: Layout) -> Budget:
        """A bench's link sets the rate, and a round there begins with a frame's preamble."""
        offsets = Grid(layout.tones, 1.0).offsets_hz
        sample_rate_hz = layout.tones_hz[0] / offsets[0]
        if sample_rate_hz <= 0 or not np.allclose(offsets * sample_rate_hz, layout.tones_hz):
            return self.budget()
        sample_s = 1 / exact(sample_rate_hz)
        return replace(
            self.budget(),
            rate_hz=layout.tones / (Grid(layout.tones, 1.0).symbol_samples * sample_s),
            sync_s=PREAMBLE_SAMPLES * sample_s,
            tones=layout.tones,
        )


class LolaMixtureSettings(MixtureSettings, LolaSettings):
    """The `[model]` table of `lola-mixture`."""


class LolaNetworkSettings(NetworkSettings, LolaSettings):
    """The `[model]` table of `lola`. The encoder is the sensor's half, the decoder the server's."""

    encoder: str = "convolutional"
    training_views: int = Field(4, ge=1, le=64)  # each sample pools 1 to so many
    weights_hub: str | None = None  # VGG16's, from a repository of the Hugging Face hub
    weights_file: PathText | None = None  # or from a .safetensors file

    def idle_rules(self, sensors: int) -> list[IdleRule]:
        return [*super().idle_rules(sensors), *self.idle_network_rules()]

    @field_validator("encoder", "decoder")
    @classmethod
    def _known(cls, kind: str, field: Any) -> str:
        if field.field_name == "encoder" and kind.lower().replace("-", "") == "vgg16":
            return "vgg16"
        return super()._known(kind, field)

    @model_validator(mode="after")
    def _one_source_of_weights(self) -> Self:
        if self.weights_hub and self.weights_file:
            raise InputError("give only one of weights_hub and weights_file")
        if (self.weights_hub or self.weights_file) and self.encoder != "vgg16":
            raise InputError("weights_hub and weights_file are for encoder = 'vgg16'")
        return self
