"""An experiment's `[training]` table."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hil.common.settings import Settings

Trainer = Literal["twin", "physics-aware", "spsa", "greedy", "conditional-mean", "fine-tune"]


class TrainingSettings(Settings):
    """Every trainer takes `epochs` on the twin. All but `twin` then take `bench_steps`."""

    trainer: Trainer = "twin"
    epochs: NonNegativeInt = Field(60, le=100_000)
    batch_size: PositiveInt = Field(128, le=2**16)
    learning_rate: PositiveFloat = 0.003
    surface_learning_rate: PositiveFloat = 0.05
    weight_decay: NonNegativeFloat = 0.05
    polish_sweeps: NonNegativeInt = 0  # of greedy search on the twin, after the epochs
    bench_steps: PositiveInt = Field(300, le=10_000_000)
    surfaces_only: bool = False  # the bench steps leave the digital parts as they are
    perturbation: PositiveFloat = 0.3  # SPSA's, against cell responses of size 1

    @property
    def model_free(self) -> bool:
        """Whether training uses the bench alone, and no model of the channel."""
        return self.trainer not in ("twin", "physics-aware") and not self.epochs
