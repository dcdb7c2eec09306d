"""Labelled data, split once into what training may see and what it may not."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from drivers.settings import Settings
from hil.data.idx import load_idx

_CLOTHES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag boot"


class DataSettings(Settings):
    """An experiment's `[data]` table."""

    name: Literal["digits", "mnist", "fashion-mnist"] = "digits"
    train_samples: PositiveInt | None = None  # use only the first so many
    test_samples: PositiveInt | None = None


@dataclass(frozen=True)
class Split:
    """`inputs` `[n, ...]` keep their compact type; `scale` brings a batch to the range 0 to 1."""

    inputs: Tensor
    targets: Tensor
    scale: float = 1.0

    def __len__(self) -> int:
        return len(self.inputs)

    def batch(self, index: Tensor | slice, device: torch.device | str) -> tuple[Tensor, Tensor]:
        """Float inputs and their targets."""
        return self.inputs[index].to(device).float() * self.scale, self.targets[index].to(device)

    def to(self, device: torch.device | str) -> "Split":
        return Split(self.inputs.to(device), self.targets.to(device), self.scale)


@dataclass(frozen=True)
class Task:
    """What a system learns and is tested on."""

    train: Split
    test: Split
    classes: tuple[str, ...] = ()

    @property
    def features(self) -> int:
        return self.train.inputs[0].numel()


def load_task(settings: DataSettings, data_dir: str | Path | None = None) -> Task:
    """The named data set. `data_dir`, or else `METAHIL_DATA`, has one subfolder for each."""
    if settings.name == "digits":
        arrays, scale = _digits(), 1 / 16
    else:
        root = data_dir or os.environ.get("METAHIL_DATA")
        arrays, scale = load_idx(settings.name, Path(root) if root else None), 1 / 255
    train, test = (
        Split(torch.from_numpy(images[:limit]), torch.from_numpy(labels[:limit]).long(), scale)
        for images, labels, limit in (
            (arrays[0], arrays[1], settings.train_samples),
            (arrays[2], arrays[3], settings.test_samples),
        )
    )
    names = _CLOTHES.split() if settings.name == "fashion-mnist" else map(str, range(10))
    return Task(train, test, tuple(names))


def _digits() -> list[np.ndarray]:
    """scikit-learn's 8x8 digits, with a fixed, stratified quarter kept for testing."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    train, test, train_labels, test_labels = train_test_split(
        digits.images.astype(np.uint8), digits.target, random_state=0, stratify=digits.target
    )
    return [train, train_labels, test, test_labels]
