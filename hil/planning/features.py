"""A user's own labelled features, and what a linear classifier makes of their pooled views."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hil.common.errors import InputError
from hil.common.seeds import stream
from hil.common.settings import naming
from hil.data.labelled import Labelled, prepared
from hil.data.npz import read_npz
from hil.data.rows import read_rows
from hil.planning.accuracy import FeatureQuantiser, lookup_table
from hil.planning.budget import Mode
from hil.planning.mixture import Mixture
from hil.planning.settings import MAX_FEATURES

TABLE_VIEWS = 64  # more views are taken to gain nothing
_FEW_LEVELS = 8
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
        if path.suffix.lower() in (".npy", ".mat", ".pt", ".pkl", ".h5"):
            raise InputError(f"{path}: save the features and their labels as .csv, .xlsx or .npz")
        parts = None if path.suffix.lower() == ".npz" else read_rows(path)
        with naming(str(path)):
            return cls.of(parts or read_npz(path))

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
        places = np.append(0, (digests[1:] != digests[:-1]).cumsum())
        # Features of few levels give equal rows by chance, and those are samples, not copies.
        levels = 1 + np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0), axis=0).max()
        by_chance = levels <= max(_FEW_LEVELS, places[-1] / 2) and places[-1] < 0.9 * len(values)
        odd = (np.arange(len(values)) if by_chance else places) % 2 == 1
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
