"""A user's own labelled features, and what a linear classifier makes of their pooled views."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from drivers.delimited import read_table
from drivers.errors import InputError
from drivers.progress import log
from drivers.seeds import stream
from drivers.settings import naming
from hil.data.labelled import Labelled, prepared
from hil.data.npz import read_npz
from hil.planning.accuracy import FeatureQuantiser, lookup_table
from hil.planning.budget import Mode
from hil.planning.mixture import Mixture
from hil.planning.settings import MAX_FEATURES

TABLE_VIEWS = 64  # more views are taken to gain nothing
_LABELS = ("label", "labels", "class", "classes", "category", "target", "y")
_NOT_FEATURES = ("", "unnamed_0", "index", "id", "row", "sample", "file", "filename", "path")
_NUMBER = re.compile(r"\W*\d")
_ROUNDS = 20_000
_VALUES_AT_ONCE = 2**21
_REACHES = (1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0, np.inf)  # standard deviations


@dataclass(frozen=True)
class OwnFeatures:
    """`values` `[n, features]` of the classes `labels`. Each of `tests` marks held-out rows."""

    values: np.ndarray
    labels: np.ndarray
    tests: tuple[np.ndarray, ...]

    @classmethod
    def read(cls, path: Path) -> "OwnFeatures":
        """From an .npz archive, or a table with a column of labels."""
        if not path.is_file():
            raise InputError(f"features must be a whole number or a file, and {path} is neither")
        if path.suffix.lower() in (".npy", ".mat", ".pt", ".pkl", ".h5", ".xls", ".xlsx"):
            raise InputError(f"{path}: save the features and their labels as .csv or .npz")
        table = None if path.suffix.lower() == ".npz" else _read_rows(path)
        with naming(str(path)):
            return cls.of([table] if table else read_npz(path))

    @classmethod
    def of(cls, parts: list[Labelled]) -> "OwnFeatures":
        """From a training and a test part, or from one whose two halves test each other."""
        arrays = prepared(parts)[0]
        values = np.concatenate(arrays[::2]).astype(float)
        values, labels = values.reshape(len(values), -1), np.concatenate(arrays[1::2])
        if values.shape[1] > MAX_FEATURES:
            raise InputError(f"{values.shape[1]:,} features pass the limit of {MAX_FEATURES:,}")
        if len(parts) == 2:
            return cls(values, labels, (np.arange(len(values)) >= len(arrays[0]),))
        # Content alone orders the columns and the rows, and copies of a row stay in one half.
        values = values[:, np.lexsort(np.sort(values, axis=0)[:: 1 + len(values) // 64])] + 0.0
        digests = np.array([hashlib.sha256(row.tobytes()).digest() for row in values])
        order = np.lexsort((digests, labels))
        values, labels, digests = values[order], labels[order], digests[order]
        odd = np.append(0, (digests[1:] != digests[:-1]).cumsum()) % 2 == 1
        return cls(values, labels, (odd, ~odd))

    def accuracy(self, mode: Mode, bits: int, most: int) -> np.ndarray:
        """On 0 to `most` quantised views, drawn from rows that the classifier was not fitted to."""
        measured, classes = min(most, TABLE_VIEWS), self.labels.max() + 1
        rounds = min(_ROUNDS, _VALUES_AT_ONCE // max(self.values.shape[1], classes))
        tables, rng = [], stream(0, "views")
        for test in self.tests:
            quantiser = _quantiser(self.values[~test], bits)
            known = quantiser(self.values[~test]) if mode == "multi-view" else self.values[~test]
            scores = Mixture.fit(known, self.labels[~test]).scores
            held = self.values[test], self.labels[test]
            tables.append(lookup_table(*held, scores, quantiser, mode, measured, rounds, rng))
        return np.pad(np.append(1 / classes, np.mean(tables, 0)), (0, most - measured), "edge")


def _quantiser(values: np.ndarray, bits: int) -> FeatureQuantiser:
    """The one with the least error, among a few ranges around each feature's mean."""
    mean, deviation = values.mean(0), values.std(0) + 1e-300
    low, high = values.min(0), values.max(0)
    tried = [
        FeatureQuantiser(
            np.maximum(low, mean - reach * deviation),
            np.minimum(high, mean + reach * deviation),
            bits,
        )
        for reach in _REACHES
    ]
    return min(tried, key=lambda one: float(np.mean(((one(values) - values) / deviation) ** 2)))


def _read_rows(path: Path) -> Labelled:
    def is_header(columns: Sequence[str]) -> bool:
        return len(list(filter(None, columns))) > 1 and not set(columns).isdisjoint(_LABELS)

    table = read_table(path, is_header, "a column named label or class, beside the features")
    named = [name for name in _LABELS[:-1] if name in table.columns] or ["y"]
    if len(named) > 1:
        raise InputError(f"{path}: both {named[0]} and {named[1]} could hold the labels; drop one")

    def is_remark(name: str) -> bool:
        return name not in named and not any(map(_NUMBER.match, table.text(name)))

    if left_out := [name for name in table.columns if name in _NOT_FEATURES or is_remark(name)]:
        log.warning("Left out the columns %s, which are not features", left_out)
    columns = [name for name in table.columns if name not in (*left_out, *named)]
    if not 1 <= len(columns) <= MAX_FEATURES:
        raise InputError(f"{path}: needs 1 to {MAX_FEATURES:,} features, and has {len(columns):,}")
    names = [unicodedata.normalize("NFKC", name) for name in table.text(named[0])]
    names = [" ".join(name.casefold().split()) for name in names]
    if "" in names:
        raise InputError(f"{table.place(names.index(''))}: the {named[0]} is empty")
    try:
        labels = np.array([name.replace(",", ".") for name in names], float)
    except ValueError:
        labels = np.array(names)
    return Labelled(np.stack([table.numbers(name) for name in columns], axis=1), labels)
