"""A user's samples and labels, of any type, as the four arrays and the classes of a task."""

import hashlib
from dataclasses import dataclass

import numpy as np

from drivers.errors import InputError
from drivers.progress import log
from drivers.seeds import stream

MAX_CLASSES = 1000
_TEST_SHARE = 0.25
_COLOURS = (1, 3, 4)


@dataclass(frozen=True)
class Labelled:
    """Samples `[n, ...]` and their labels, as they were read."""

    inputs: np.ndarray
    labels: np.ndarray


def prepared(parts: list[Labelled]) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Training inputs and targets, those for testing, and the classes, from one part or two."""
    parts = [_checked(part) for part in parts]
    if len({part.inputs.shape[1:] for part in parts}) > 1:
        shapes = " and ".join(str(list(part.inputs.shape[1:])) for part in parts)
        raise InputError(f"the training and test samples have different shapes, {shapes}")
    classes = [str(label) for label in np.unique(parts[0].labels)]
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"training needs 2 to {MAX_CLASSES:,} classes, and has {len(classes):,}")
    numbers, arrays = {name: number for number, name in enumerate(classes)}, []
    for part in parts if len(parts) == 2 else _divided(parts[0]):
        names, which = np.unique(part.labels, return_inverse=True)
        for name in sorted(set(map(str, names)) - set(numbers)):
            raise InputError(f"the class {name!r} has test samples but no training samples")
        targets = np.array([numbers[str(name)] for name in names])[which]
        # Such data is often sorted by class, and the first so many samples must not be.
        order = stream(0, "sample order").permutation(len(targets))
        arrays += [part.inputs[order], targets[order]]
    return arrays, tuple(classes)


def _checked(part: Labelled) -> Labelled:
    inputs, labels = part.inputs, part.labels
    if inputs.dtype.kind not in "biufc":
        raise InputError(f"the samples must be numbers, not {inputs.dtype}")
    if not inputs.ndim or not inputs.size:
        raise InputError("there are no samples")
    if labels.shape in ((len(inputs), 1), (1, len(inputs))):
        labels = labels.ravel()
    if labels.shape[:1] != inputs.shape[:1]:
        raise InputError(f"{len(inputs)} samples have labels of shape {list(labels.shape)}")
    return Labelled(_inputs(inputs), _labels(labels))


def _inputs(inputs: np.ndarray) -> np.ndarray:
    """Bytes or float32, with any channels before the rows."""
    if inputs.ndim == 1:
        inputs = inputs[:, None]
    if inputs.ndim == 4 and inputs.shape[3] in _COLOURS and inputs.shape[1] > max(_COLOURS):
        inputs = np.moveaxis(inputs, 3, 1)
    if inputs.dtype.kind == "c":
        join = np.concatenate if inputs.ndim == 4 else np.stack
        inputs = join([inputs.real, inputs.imag], axis=1)
    if inputs.dtype in (np.uint8, np.bool_):
        return inputs.astype(np.uint8, copy=False)
    with np.errstate(over="ignore"):
        inputs = inputs.astype(np.float32, copy=False)
    if not (finite := np.isfinite(inputs).reshape(len(inputs), -1).all(1)).all():
        raise InputError(f"sample {finite.argmin()} holds a value that is NaN or infinite")
    return inputs


def _labels(labels: np.ndarray) -> np.ndarray:
    """Whole numbers or text, one for each sample."""
    kind = labels.dtype.kind
    if labels.ndim == 2 and kind in "biuf":
        ones = labels == 1
        if (ones.sum(1) == 1).all() and (ones | (labels == 0)).all():
            return np.asarray(ones.argmax(1))
    if labels.ndim != 1 or kind not in "biufSU":
        raise InputError("each sample needs one label: a whole number, a name or a one-hot row")
    if kind in "SU":
        return np.strings.decode(labels, errors="replace") if kind == "S" else labels
    if kind == "f" and not (whole := np.isfinite(labels) & (labels == labels.round())).all():
        raise InputError(f"the label {labels[whole.argmin()]} is not a class's number or name")
    return labels.astype(np.int64)


def _divided(whole: Labelled) -> list[Labelled]:
    """A quarter of each class is kept for testing.

    Content alone decides, so the order of the samples does not, and copies stay on one side.
    """
    digests = np.array([hashlib.sha256(sample.tobytes()).digest() for sample in whole.inputs])
    chosen = []
    for label in np.unique(whole.labels):
        distinct = np.unique(digests[whole.labels == label])
        if len(distinct) < 2:
            raise InputError(f"the class {str(label)!r} needs two different samples, one to test")
        chosen.append(distinct[: max(1, round(_TEST_SHARE * len(distinct)))])
    test = np.isin(digests, np.concatenate(chosen))
    if test.all():
        raise InputError("the same samples appear in every class")
    log.debug("Keeping %d of %d samples for testing", test.sum(), len(test))
    return [Labelled(whole.inputs[side], whole.labels[side]) for side in (~test, test)]
