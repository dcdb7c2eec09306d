"""The `[model]` table of `sis`."""

from typing import Any, Literal, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from hil.common.errors import InputError
from hil.common.settings import Settings
from hil.systems.sis import objectives
from hil.systems.sis.modulation import Modulation

Baseline = Literal["alignment", "svd_fit", "random_phases", "digital_svd"]


class SisSettings(Settings):
    """A block is `pilot_repeats` pilots for each stream, then `uses` symbols on each."""

    modulation: Modulation = "4qam"
    streams: int | None = Field(None, ge=1, le=64)  # by default, as many as the ports allow
    objective: str | objectives.Objective = "cross-entropy"
    detector: Literal["antenna", "joint"] = "antenna"
    # What the detector knows of the response: its mean from training, or each block's pilots.
    knowledge: Literal["mean", "pilots"] | None = None
    precoder: bool = False
    combiner: bool = False
    uses: int = Field(16, ge=1, le=1024)
    pilot_repeats: int = Field(2, ge=2, le=64)
    baselines: tuple[Baseline, ...] = ()

    @property
    def tracks(self) -> bool:
        """Whether the detector follows each block's pilots, as a joint one does by default."""
        return self.knowledge == "pilots" if self.knowledge else self.detector == "joint"

    @field_validator("modulation", mode="before")
    @classmethod
    def _as_papers_write_it(cls, name: Any) -> Any:
        return name.lower().replace("-", "").replace(" ", "") if isinstance(name, str) else name

    @field_serializer("objective")
    def _by_name(self, objective: str | objectives.Objective) -> str:
        return objectives.name_of(objective)

    @model_validator(mode="after")
    def _one_receiver(self) -> Self:
        if self.combiner and self.detector == "joint":
            raise InputError("the joint detector already combines the antennas; drop combiner")
        return self
