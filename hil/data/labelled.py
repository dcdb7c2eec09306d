"""A user's samples and labels, of any type, as the four arrays and the classes of a task."""

import hashlib
from dataclasses import dataclass

import numpy as np

from hil.common.errors import InputError
from hil.common.progress import log
from hil.common.seeds import stream

MAX_CLASSES = 1000
MAX_TARGET = 1e15  # its square must fit a float32
_TEST_SHARE = 0.25
_COLOURS = (1, 3, 4)


@dataclass(frozen=True)
class Labelled:
    """Samples `[n, ...]` and their labels, as they were read."""

    inputs: np.ndarray
    labels: np.ndarray


def prepared(
    parts: list[Labelled], values: bool = False
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Training inputs and targets, those for testing, and the classes, from one part or two.

    Labels that are `values` become targets `[n, outputs]`, and there are no classes.
    """
    parts = [_checked(part, values) for part in parts]
    for what, arrays in (
        ("samples", [part.inputs for part in parts]),
        ("targets", [part.labels for part in parts]),
    ):
        if len({array.shape[1:] for array in arrays}) > 1:
            shapes = " and ".join(str(list(array.shape[1:])) for array in arrays)
            raise InputError(f"the training and test {what} have different shapes, {shapes}")
    classes = [] if values else [str(label) for label in np.unique(parts[0].labels)]
    if not values and not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"training needs 2 to {MAX_CLASSES:,} classes, and has {len(classes):,}")
    ordered = []
    for part in parts if len(parts) == 2 else _divided(parts[0], values):
        targets = part.labels if values else _numbered(part.labels, classes)
        # Such data is often sorted by class, and the first so many samples must not be.
        order = stream(0, "sample order").permutation(len(targets))
        ordered += [part.inputs[order], targets[order]]
    return ordered, tuple(classes)


def _numbered(labels: np.ndarray, classes: list[str]) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(classes)}
    names, which = np.unique(labels, return_inverse=True)
    if unseen := set(map(str, names)) - set(numbers):
        raise InputError(f"the class {min(unseen)!r} has test samples but no training samples")
    return np.array([numbers[str(name)] for name in names])[which]


def _checked(part: Labelled, values: bool) -> Labelled:
    inputs, labels = part.inputs, part.labels
    if inputs.dtype.kind not in "biufc":
        raise InputError(f"the samples must be numbers, not {inputs.dtype}")
    if not inputs.ndim or not inputs.size:
        raise InputError("there are no samples")
    if labels.shape in ((len(inputs), 1), (1, len(inputs))):
        labels = labels.ravel()
    if labels.shape[:1] != inputs.shape[:1]:
        raise InputError(f"{len(inputs)} samples have labels of shape {list(labels.shape)}")
    return Labelled(_inputs(inputs), _values(labels) if values else _labels(labels))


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
        raise InputError(
            f"the label {labels[whole.argmin()]} is not a class's number or name; "
            "for regression, set data.targets = 'values'"
        )
    return labels.astype(np.int64)


def _values(labels: np.ndarray) -> np.ndarray:
    """Float32 `[n, outputs]`."""
    if labels.dtype.kind not in "biuf":
        raise InputError(f"targets that are values must be real numbers, not {labels.dtype}")
    with np.errstate(over="ignore"):
        values = labels.reshape(len(labels), -1).astype(np.float32)
    if not (finite := (np.abs(values) < MAX_TARGET).all(1)).all():
        raise InputError(f"target {finite.argmin()} is NaN, or past the limit of {MAX_TARGET:g}")
    return values


def _divided(whole: Labelled, values: bool) -> list[Labelled]:
    """A quarter of each class, or of all samples that have `values`, is kept for testing.

    Content alone decides, so the order of the samples does not, and copies stay on one side.
    """
    digests = np.array([hashlib.sha256(sample.tobytes()).digest() for sample in whole.inputs])
    chosen, groups = [], np.zeros(len(digests)) if values else whole.labels
    for label in np.unique(groups):
        distinct = np.unique(digests[groups == label])
        if len(distinct) < 2:
            what = "the data" if values else f"the class {str(label)!r}"
            raise InputError(f"{what} needs two different samples, one to test")
        chosen.append(distinct[: max(1, round(_TEST_SHARE * len(distinct)))])
    test = np.isin(digests, np.concatenate(chosen))
    if test.all():
        raise InputError("the same samples appear in every class")
    log.debug("Keeping %d of %d samples for testing", test.sum(), len(test))
    return [Labelled(whole.inputs[side], whole.labels[side]) for side in (~test, test)]
