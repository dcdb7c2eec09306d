"""Any torch `Dataset`, read once into memory."""

from collections.abc import Iterator, Sized
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from hil.common.errors import InputError
from hil.data.files import require_fit
from hil.data.labelled import Labelled

MAX_SAMPLES = 2_000_000


def read_datasets(given: Any) -> list[Labelled]:
    """One `Dataset` of `(input, label)` pairs, or one for training and one for testing."""
    parts = list(given) if isinstance(given, tuple | list) else [given]
    if len(parts) not in (1, 2) or not all(isinstance(part, Dataset) for part in parts):
        raise InputError("must return a torch Dataset, or two: for training and for testing")
    return [_read(part) for part in parts]


def _read(dataset: Dataset[Any]) -> Labelled:
    inputs: list[np.ndarray] = []
    labels: list[np.ndarray] = []
    length = len(dataset) if isinstance(dataset, Sized) else 0
    for number, (sample, label) in enumerate(_pairs(dataset)):
        inputs.append(sample)
        labels.append(label)
        count = max(length, number + 1)
        require_fit(count * (sample.nbytes + label.nbytes), "the Dataset", "; return a Subset")
        if count > MAX_SAMPLES:
            raise InputError(f"the Dataset has more than the limit of {MAX_SAMPLES:,} samples")
        for what, arrays in (("sample", inputs), ("label", labels)):
            if arrays[-1].shape != arrays[0].shape:
                raise InputError(
                    f"{what} {number} has the shape {list(arrays[-1].shape)}, and the first "
                    f"{list(arrays[0].shape)}"
                )
    return Labelled(np.array(inputs), np.array(labels))


def _pairs(dataset: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    try:
        streamed = isinstance(dataset, IterableDataset)
        for item in dataset if streamed else (dataset[i] for i in range(len(dataset))):
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise TypeError("each item must be a pair, (input, label)")
            yield _array(item[0]), _array(item[1])
    except Exception as error:
        raise InputError(f"cannot read the Dataset ({type(error).__name__}: {error})") from error


def _array(value: Any) -> np.ndarray:
    """A copy, since a Dataset may fill one buffer again and again."""
    if isinstance(value, Image.Image) and value.mode == "P":
        value = value.convert("RGB")
    return np.array(value.numpy(force=True) if isinstance(value, Tensor) else value)
