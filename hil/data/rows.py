"""Samples in a table: a row for each, with its label and its features."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hil.common.errors import InputError
from hil.common.progress import log
from hil.common.tables import Table, read_table
from hil.data.labelled import Labelled

_LABELS = ("label", "labels", "class", "classes", "category", "target", "y")
_NOT_FEATURES = re.compile(
    r"|#|unnamed_0|no|nr|row|sample|time|timestamp|fold|split|(.*_)?(id|idx|index|file|filename|path)"
)
_NUMBER = re.compile(r"\W?[\d.,]*\d(\.|e[+-]?\d+)?(\s*(?<!\.)[a-z%°]+)?", re.IGNORECASE)
_CHANCE_ROWS = 20  # from so many, no feature steps evenly, or follows the label, by chance


def read_rows(path: Path, classes: bool = True) -> list[Labelled]:
    """The training and the test part if a `split` column marks them, or else one part.

    Columns of text or of row numbers are left out. So is a copy of the label, for `classes`.
    """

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
    if classes:
        found = {name: column for name, column in found.items() if not _gives_away(column, labels)}
    split = [text.lower() for text in table.text("split")] if "split" in table.columns else []
    is_divided = set(split) == {"train", "test"}
    named += ["split"] * is_divided
    if left_out := [name for name in table.columns if name not in (*found, *named)]:
        log.warning("Left out the columns %s, which are not features", left_out)
    if not found:
        raise InputError(f"{path}: no column of features stands beside the {named[0]}")
    inputs = np.stack(list(found.values()), axis=1)
    if not is_divided:
        return [Labelled(inputs, labels)]
    test = np.array(split) == "test"
    return [Labelled(inputs[rows], labels[rows]) for rows in (~test, test)]


def _labels(table: Table, column: str) -> np.ndarray:
    names = table.labels(column)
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
