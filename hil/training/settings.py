"""An experiment's `[training]` table."""

from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hil.common.errors import InputError
from hil.common.settings import Settings

Trainer = Literal["twin", "physics-aware", "spsa", "greedy", "conditional-mean", "fine-tune"]


class TrainingSettings(Settings):
    """Every trainer takes `epochs` on the twin. All but `twin` then take `bench_steps`."""

    trainer: Trainer = "twin"
    epochs: NonNegativeInt = Field(60, le=100_000)
    patience: NonNegativeInt = 0  # epochs without a better validation loss; `epochs` is the most
    tolerance: float = Field(0.001, ge=0, lt=1)  # the least gain, as a share of the fall so far
    batch_size: PositiveInt = Field(128, le=2**16)
    learning_rate: PositiveFloat = 0.003
    surface_learning_rate: PositiveFloat = 0.05
    weight_decay: NonNegativeFloat = 0.05
    polish_sweeps: NonNegativeInt = 0  # of greedy search on the twin, after the epochs
    bench_steps: PositiveInt = Field(300, le=10_000_000)
    surfaces_only: bool = False  # the bench steps leave the digital parts as they are
    perturbation: PositiveFloat = 0.3  # SPSA's, against cell responses of size 1

    @model_validator(mode="after")
    def _can_converge(self) -> Self:
        if 0 < self.epochs < 4 * self.patience:
            raise InputError(
                f"a patience of {self.patience} takes at least {4 * self.patience} epochs, and "
                f"epochs, the most, is {self.epochs}"
            )
        return self

    @property
    def model_free(self) -> bool:
        """Whether training uses the bench alone, and no model of the channel."""
        return self.trainer not in ("twin", "physics-aware") and not self.epochs
