"""Folders of several logs, or of a sweep for each pattern in a folder for each angle."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from hil.calibration.formats.conditions import FOLDER, LOG
from hil.common.codebooks import AZIMUTH, ELEVATION, Codebook
from hil.common.errors import InputError
from hil.common.limits import MAX_FILES, require_within
from hil.common.patterns import looks_like_patterns
from hil.common.tables import MAX_BYTES, TABLES, Table

TOUCHSTONE = re.compile(r"\.(s\d+p|ts)", re.IGNORECASE)
_NUMBER = r"((?:[-+]|(?<![a-z])(?:m|neg|minus)_?)?\d+(?:[.,p]\d+)?)"
_ANGLES = {
    "elevation_deg": rf"(?<![a-z])(?:{ELEVATION})[_ =]?{_NUMBER}",
    "azimuth_deg": rf"(?<![a-z])(?:{AZIMUTH})[_ =]?{_NUMBER}",
    "rx_angle_deg": rf"(?<![a-z])rx_?(?:angle[_ =]?{_NUMBER}|{_NUMBER}[_ ]?(?:deg|°))",
    "tx_angle_deg": rf"(?<![a-z])tx_?(?:angle[_ =]?{_NUMBER}|{_NUMBER}[_ ]?(?:deg|°))",
    "angle_deg": rf"(?:angle|theta|phi|deg)[_ =]?{_NUMBER}|{_NUMBER}[_ ]?(?:deg|°)",
}


class _Joined(Table):
    """The rows of several logs."""

    def place(self, row: int) -> str:
        return f"{self.path / self.rows[row, self.columns.index(LOG)]}, line {self.lines[row]}"


class _Listed(Table):
    """A row for each file."""

    def place(self, row: int) -> str:
        return str(self.path / self.rows[row, 0])


def files_in(folder: Path, besides: Sequence[str | None]) -> list[Path]:
    """The tables and Touchstone files at any depth, but for hidden ones and those `besides`."""
    skipped = {Path(name).expanduser().resolve() for name in besides if name}
    found = []
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for path in (Path(root, name) for name in names):
            known = path.suffix.lower() in TABLES or TOUCHSTONE.fullmatch(path.suffix)
            aside = path.name.lower().startswith((".", "~$", "readme", "notes"))
            if known and not aside and path.resolve() not in skipped:
                found.append(path)
        require_within(folder, "files", [len(found)], MAX_FILES)
    return sorted(found, key=lambda path: _in_natural_order(path.relative_to(folder).as_posix()))


def of_commonest_type(paths: Sequence[Path]) -> list[Path]:
    """The files with the suffix that most have."""
    suffix = Counter(path.suffix.lower() for path in paths).most_common(1)[0][0]
    return [path for path in paths if path.suffix.lower() == suffix]


def require_small(folder: Path, logs: Sequence[Path]) -> None:
    """Refuse logs that together pass the limit of one."""
    require_within(folder, "bytes of logs", [sum(p.stat().st_size for p in logs)], MAX_BYTES)


def joined(folder: Path, tables: Sequence[Table], file_column: str | None) -> Table:
    """One table of several logs, with a column for the log and any for the angles in its name."""
    first, names = tables[0], [table.path.relative_to(folder).as_posix() for table in tables]
    parts = []
    for table, name in zip(tables, names, strict=True):
        if sorted(table.columns) != sorted(first.columns) or table.units != first.units:
            raise InputError(
                f"{table.path} has other columns than {first.path.name}; name the file to read"
            )
        same = table.columns == first.columns
        rows = table.rows[:, slice(None) if same else [*map(table.columns.index, first.columns)]]
        if file_column:  # an index names its files from where it stands
            rows, column = rows.copy(), first.columns.index(file_column)
            rows[:, column] = [str(PurePosixPath(name).parent / file) for file in rows[:, column]]
        parts.append(rows)
    lines = np.concatenate([table.lines for table in tables])
    whole = _Joined(
        folder, first.headings, first.columns, np.vstack(parts), lines, False, first.units
    )
    added = {LOG: names} | _angles([str(PurePosixPath(name).with_suffix("")) for name in names])
    sizes = [len(table) for table in tables]
    return _with(whole, {key: np.repeat(texts, sizes).tolist() for key, texts in added.items()})


def listed(folder: Path, sweeps: Sequence[Path], codebook: Codebook | None) -> Table:
    """The index that a folder of sweeps lacks. Each file's name must say which pattern it holds."""
    names = [path.relative_to(folder).as_posix() for path in sweeps]
    angles = _angles([path.stem for path in sweeps])
    stems = [path.stem for path in sweeps]
    for axis in angles:
        stems = [re.sub(_ANGLES[axis], "", stem, flags=re.IGNORECASE) for stem in stems]
    if codebook is None:
        keys = [re.split(r"[_ -]", stem.strip("_ -"))[-1] for stem in stems]
        keys = keys if looks_like_patterns(keys) else []
    else:
        by_name = all(codebook.find(stem) is not None for stem in set(stems))
        keys = stems if by_name else _varying(stems, r"\d+")
    if not keys:
        raise InputError(
            f"{folder}: names such as {names[0]} do not say which pattern each sweep holds; add an "
            "index.csv with the columns file and pattern, or number the files and give --codebook"
        )
    rows, columns = np.array([names, keys], object).T, ["file", "pattern"]
    return _with(_Listed(folder, columns, columns, rows, 1 + np.arange(len(rows))), angles)


def with_folders(table: Table, file_column: str) -> Table:
    """An index whose files lie in several folders gains columns for those and their angles."""
    names = [PurePosixPath(name.replace("\\", "/")) for name in table.text(file_column)]
    folders = [str(name.parent) for name in names]
    if len(set(folders)) < 2:
        return table
    angles = _angles([f"{folder}/" for folder in folders])
    return _with(table, {FOLDER: folders} | angles)


def _with(table: Table, columns: Mapping[str, Sequence[str]]) -> Table:
    """`table` with the columns that it lacks. Its own angles go before any in a name."""
    has_angles = any(re.search("angle|azim|^az(_|$)", name) for name in table.columns)
    added = [
        name
        for name in columns
        if name not in table.columns and not (has_angles and name in ("angle_deg", "azimuth_deg"))
    ]
    return replace(
        table,
        headings=[*table.headings, *added],
        columns=[*table.columns, *added],
        rows=np.column_stack([table.rows, *(np.array(columns[name], object) for name in added)]),
        open_ended=False,
    )


def _angles(names: Sequence[str]) -> dict[str, list[str]]:
    """The angles that all these paths state, by column. A folder's bare number is an angle too."""
    found, names = {}, [name.lower() for name in names]
    for axis, form in _ANGLES.items():
        matches = [re.search(form, name) for name in names]
        if all(matches):
            found[axis] = [next(filter(None, match.groups())) for match in matches if match]
            names = [re.sub(form, "", name) for name in names]
    bare = [re.search(rf"(?:^|/){_NUMBER}/", name) for name in names]
    if not found and all(bare):
        found["angle_deg"] = [match[1] for match in bare if match]
    return {axis: _signed(texts) for axis, texts in found.items() if len(set(texts)) > 1}


def _signed(texts: list[str]) -> list[str]:
    if all(text.startswith("-") for text in texts) and any(not t.strip("-0") for t in texts):
        texts = [text[1:] for text in texts]  # as in angle-0, angle-30: a hyphen, and no sign
    return [re.sub("[,p]", ".", re.sub("^[a-z]+_?", "-", text)) for text in texts]


def _varying(names: Sequence[str], form: str) -> list[str]:
    """Each name's match of `form` in the one place where they differ, if there is just one."""
    found = [re.findall(form, name) for name in names]
    if len(set(map(len, found))) > 1:
        return []
    varying = [list(place) for place in zip(*found, strict=True) if len(set(place)) > 1]
    return varying[0] if len(varying) == 1 else []


def _in_natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
