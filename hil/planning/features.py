"""A user's own labelled features, and what a linear classifier makes of their pooled views."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hil.common.errors import InputError
from hil.common.progress import log
from hil.common.seeds import stream
from hil.common.settings import naming
from hil.common.tables import Table, read_table
from hil.data.labelled import Labelled, prepared
from hil.data.npz import read_npz
from hil.planning.accuracy import FeatureQuantiser, lookup_table
from hil.planning.budget import Mode
from hil.planning.mixture import Mixture
from hil.planning.settings import MAX_FEATURES

TABLE_VIEWS = 64  # more views are taken to gain nothing
_LABELS = ("label", "labels", "class", "classes", "category", "target", "y")
_NOT_FEATURES = re.compile(
    r"|#|unnamed_0|no|nr|row|sample|time|timestamp|fold|split|(.*_)?(id|idx|index|file|filename|path)"
)
_NUMBER = re.compile(r"\W?[\d.,]*\d(\.|e[+-]?\d+)?(\s*(?<!\.)[a-z%°]+)?", re.IGNORECASE)
_CHANCE_ROWS = 20  # from so many, no feature steps evenly, or follows the label, by chance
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


def _read_rows(path: Path) -> Labelled:
    def is_header(columns: Sequence[str]) -> bool:
        return len(list(filter(None, columns))) > 1 and not set(columns).isdisjoint(_LABELS)

    table = read_table(path, is_header, "a column named label or class, beside the features")
    named = [name for name in _LABELS[:-1] if name in table.columns] or ["y"]
    if len(named) > 1:
        raise InputError(f"{path}: both {named[0]} and {named[1]} could hold the labels; drop one")
    if named == ["y"] and {"x", "z"} <= set(table.columns):
        raise InputError(f"{path}: y seems to be an axis; name the column of the classes `label`")
    labels, found = _labels(table, named[0]), {}
    for name in table.columns:
        text = name in named or _NOT_FEATURES.fullmatch(name)
        if not text and any(map(_NUMBER.fullmatch, table.text(name))):
            found[name] = table.numbers(name)
    found = {name: column for name, column in found.items() if not _gives_away(column, labels)}
    if left_out := [name for name in table.columns if name not in (*found, *named)]:
        log.warning("Left out the columns %s, which are not features", left_out)
    if not 1 <= len(found) <= MAX_FEATURES:
        raise InputError(f"{path}: needs 1 to {MAX_FEATURES:,} features, and has {len(found):,}")
    return Labelled(np.stack(list(found.values()), axis=1), labels)


def _labels(table: Table, column: str) -> np.ndarray:
    names = [unicodedata.normalize("NFKC", name) for name in table.text(column)]
    names = [" ".join(name.casefold().split()) for name in names]
    if "" in names:
        raise InputError(f"{table.place(names.index(''))}: the {column} is empty")
    try:
        return np.array([name.replace(",", ".") for name in names], float)
    except ValueError:
        return np.array(names)


def _gives_away(column: np.ndarray, labels: np.ndarray) -> bool:
    """Whether it counts the rows in even steps, which may be sorted by class, or is the label."""
    if len(column) < _CHANCE_ROWS:
        return False
    steps = np.diff(column)
    first, classes = np.unique(labels, return_index=True, return_inverse=True)[1:]
    is_label = (
        len(set(column[first])) == len(first) > 1 and (column == column[first][classes]).all()
    )
    return bool(is_label or (steps[0] and np.allclose(steps, steps[0], rtol=0.5, atol=0)))
