"""Logs: a pattern on each row, with a power, a complex value or the file of a sweep."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hil.calibration.formats import folders, headerless, wide
from hil.calibration.formats.conditions import LOG, arranged, selected
from hil.calibration.formats.exported import INDEX_NAME
from hil.calibration.formats.options import PORT_OPTIONS, FileOptions
from hil.calibration.formats.readings import columns_called, read_readings, reading_columns
from hil.calibration.formats.recording import Account, Recording, stated_bits
from hil.calibration.formats.sweeps import is_sweep, read_sweeps
from hil.common.codebooks import (
    NUMBER,
    PATTERN,
    Codebook,
    degrees,
    read_unshaped_codebook,
)
from hil.common.errors import InputError
from hil.common.headings import column_name, columns_named
from hil.common.limits import MAX_CODES, require_within
from hil.common.patterns import cell_columns, looks_like_patterns, read_any_size
from hil.common.tables import Table, number_in, read_table

_DIRECTION = column_name(wide.DIRECTION)
_NUMBERED = (NUMBER, f"beam|id|{_DIRECTION}")
_EXPECTED = (
    "a pattern column, and power_dbm or re and im (name others with --pattern-column, "
    "--power-column or --columns)"
)


def read_log(path: Path, options: FileOptions) -> Recording:
    """A log, or a folder of logs or of sweeps."""
    reader = _Reader(options, index=path.is_dir())
    return reader.recording(reader.folder(path) if path.is_dir() else reader.table(path))


class _Reader:
    """Reads one input. As an `index`, a log is read by its files if it names any."""

    def __init__(self, options: FileOptions, index: bool) -> None:
        self.options, self.index, self.account = options, index, Account()
        self.sizes = options.pattern_sizes
        self.bits = stated_bits(options)
        self._cut_lines: dict[Path, int] = {}
        self.codebook: Codebook | None = None
        if options.codebook is not None:
            path = Path(options.codebook).expanduser()
            self.codebook, self.bits = read_unshaped_codebook(path, self.sizes, self.bits)

    def folder(self, folder: Path) -> Table:
        """The folder's index, its logs joined, or else a list of its sweeps."""
        files = folders.files_in(folder, [self.options.codebook, self.options.cell_table])
        if not files:
            raise InputError(f"{folder}: it holds no measurements, tables or Touchstone files")
        tables = [path for path in files if not folders.TOUCHSTONE.fullmatch(path.suffix)]
        indexes = [path for path in tables if path.name.lower() == INDEX_NAME]
        logs = [path for path in indexes if path.parent == folder] or indexes
        if tables and not logs:
            logs = folders.of_commonest_type(tables)
            if is_sweep(logs[0]) or is_sweep(logs[-1]):
                outer = [path for path in logs if path.parent == folder]
                logs = outer if len(outer) == 1 and not is_sweep(outer[0]) else []
        if not logs:
            return folders.listed(folder, folders.of_commonest_type(files), self.codebook)
        if len(logs) == 1:
            return self.table(logs[0])
        folders.require_small(folder, logs)
        parts = [self.table(path) for path in logs]
        return folders.joined(folder, parts, self._readings(parts[0].columns).get("file", [""])[0])

    def table(self, path: Path) -> Table:
        """One log, with a row for each reading and every column named."""
        given = self.options.columns and [
            f"column_{number}" if name in ("", "-", "_") else name
            for number, name in enumerate(self.options.columns, 1)
        ]
        table = read_table(
            path,
            lambda names: self._is_long(names) or wide.is_wide(names),
            _EXPECTED,
            columns=given,
            headerless=True,
            may_be_cut=True,
        )
        if not table.headings:
            table = headerless.named(table, self.codebook, self.account)
        elif not self._is_long(table.columns) and wide.is_wide(table.columns):
            return self._lengthened(table)
        if not self._is_long(table.columns):
            raise InputError(f"{path}: {', '.join(table.headings)} do not include {_EXPECTED}")
        read = [names[0] for names in self._readings(table.columns).values()]
        if len(table) > 1 and (table.is_cut or not all(table.text(name)[-1] for name in read)):
            return self._without_last_row(table)
        if self.index and table.open_ended and table.columns[-1] in self._numeric(table):
            table.numbers(table.columns[-1])  # once logs are joined, a cut number cannot be seen
        return table

    def recording(self, table: Table) -> Recording:
        """The probes of the rows that the options select."""
        options, account = self.options, self.account
        readings = self._readings(table.columns)
        if "file" in readings:
            table = folders.with_folders(table, readings["file"][0])
        table = table.take(selected(table, options, account))
        joined = table.path.is_dir() and LOG in table.columns
        kept = {table.path / name for name in set(table.text(LOG))} if joined else {table.path}
        for path in sorted(kept & set(self._cut_lines)):
            account.rows.append(
                f"line {self._cut_lines[path]:,} of {path.name} is cut short, and was left out"
            )
        patterns = self._patterns(table)
        codes = self._codes(table, patterns)
        nominal = {} if self.bits is None else {"bits": self.bits}
        if "file" in readings:
            recording, table = self._swept(table, readings["file"][0], codes)
        else:
            options.refuse(PORT_OPTIONS, table.path, "it names no Touchstone files")
            found = read_readings(table, readings, options)
            account.include(found.account)
            response = found.values.reshape(-1, 1, 1, 1)
            recording = Recording(table.path, codes, response, table.place, found.phase)
        for number, name in enumerate(options.columns or (), 1):
            if name in ("", "-", "_"):
                account.columns[f"column_{number}"] = "ignored, as asked"
        table = _with_distinct_names(table)
        read = {*patterns, *(names[0] for part, names in readings.items() if part != "phase")}
        others = [name for name in table.columns if name not in read]
        recording = replace(recording, nominal=recording.nominal | nominal, account=account)
        return arranged(recording, table, others, options)

    def _readings(self, names: Sequence[str]) -> dict[str, list[str]]:
        ignored = {
            name for typed in self.options.ignore or () for name in columns_called(names, typed)
        }
        names = [name for name in names if name not in ignored]
        return reading_columns(names, self.options, index=self.index)

    def _candidates(self, names: Sequence[str]) -> list[str]:
        """The columns that may each hold the patterns or their numbers, best first."""
        if self.options.pattern_column:
            return columns_called(names, self.options.pattern_column)
        forms = [*_NUMBERED[:1], *PATTERN] if self.codebook else [*PATTERN, *_NUMBERED[:1]]
        return columns_named(names, [*forms, *_NUMBERED[1:]])

    def _is_long(self, names: Sequence[str]) -> bool:
        cells = not self.options.pattern_column and cell_columns(names)
        return bool((self._candidates(names) or cells) and self._readings(names))

    def _numeric(self, table: Table) -> list[str]:
        parts = self._readings(table.columns)
        return [names[0] for part, names in parts.items() if part not in ("file", "complex")]

    def _without_last_row(self, table: Table) -> Table:
        self._cut_lines[table.path] = int(table.lines[-1])
        return table.take(slice(-1))

    def _lengthened(self, table: Table) -> Table:
        long = wide.lengthened(self._without_last_row(table) if table.is_cut else table)
        names = self._candidates(long.columns)
        if not names or not (self.codebook or self._holds_codes(long, names[0])):
            raise InputError(
                f"{table.path}: it has a row for each beam and a column for each "
                f"{long.columns[-2]}, but no codes, and a twin needs each beam's pattern. Add a "
                "pattern column, or give a --codebook with these beams' IDs, names or azimuths"
            )
        return long

    def _holds_codes(self, table: Table, column: str) -> bool:
        """Whether a column spells patterns out, and does not just number them."""
        texts = table.text(column)
        if looks_like_patterns(texts):
            return True
        short = all(re.fullmatch(r"[-+]?(0|[1-9]\d{0,3})([.,]\d{1,2})?°?", text) for text in texts)
        if short and (len(set(map(len, texts))) > 1 or (len(texts[0]) < 4 and not self.sizes)):
            return False
        return bool(self.options.pattern_column) or not columns_named([column], _NUMBERED)

    def _patterns(self, table: Table) -> list[str]:
        """The one column of patterns or of their numbers, or a column for each cell."""
        names = self._candidates(table.columns)
        spelled = [name for name in names if self._holds_codes(table, name)]
        sure = [name for name in spelled if looks_like_patterns(table.text(name))]
        if self.codebook:
            if not names:
                self.options.refuse(["codebook"], table.path, "the log holds its own patterns")
            return names[:1]
        cells = [] if self.options.pattern_column else cell_columns(table.columns)
        if found := sure[:1] or columns_named(spelled, PATTERN[:1])[:1] or cells or spelled[:1]:
            return found
        raise InputError(
            f"{table.path}: {table.heading(names[0])} holds patterns' numbers or names, such as "
            f"{table.text(names[0])[0]!r}; give the file that lists them with --codebook"
        )

    def _codes(self, table: Table, columns: list[str]) -> np.ndarray:
        heading = table.heading(columns[0])
        if self.codebook is None:
            codes, self.bits = read_any_size(table, columns, self.sizes, self.bits)
            if len(columns) > 1:
                heading += f" to {table.heading(columns[-1])}"
            parts = "controls" if self.sizes and codes.shape[1] < self.sizes[0] else "cells"
            self.account.columns[heading] = f"the pattern, of {codes.shape[1]:,} {parts}"
            return codes
        entries, meaning = _entries(table, columns[0], self.codebook)
        self.account.columns[heading] = f"{meaning} in {Path(str(self.options.codebook)).name}"
        require_within(table.path, "codes", (len(table), self.codebook.codes.shape[1]), MAX_CODES)
        return self.codebook.codes[entries]

    def _swept(self, table: Table, column: str, codes: np.ndarray) -> tuple[Recording, Table]:
        """The probes of an index, and the index with a row for each."""
        sweep = read_sweeps(table, column, self.options)
        self.account.include(sweep.account)
        self.account.columns[table.heading(column)] = "a sweep, whose points are " + (
            "repeats" if sweep.is_zero_span else "tones"
        )
        values, swept_hz, nominal = sweep.values, sweep.frequencies_hz, {}
        if sweep.is_zero_span:
            require_within(table.path, "codes", (*values.shape[:2], codes.shape[1]), MAX_CODES)
            rows = np.repeat(np.arange(len(table)), values.shape[1])
            table, codes = table.take(rows), codes[rows]
            values = values.reshape(len(rows), 1, *values.shape[2:])
            nominal = {} if swept_hz is None else {"frequency_hz": float(swept_hz[0])}
            swept_hz = None
        found = Recording(table.path, codes, values, table.place, sweep.phase, swept_hz, nominal)
        return found, table


def _with_distinct_names(table: Table) -> Table:
    """A column with no heading, or with that of an earlier one, may still change the channel."""
    headings, seen = [], {""}
    for number, (heading, name) in enumerate(zip(table.headings, table.columns, strict=True), 1):
        headings.append(f"{heading} column {number}".strip() if name in seen else heading)
        seen.add(name)
    return replace(table, headings=headings, columns=[*map(column_name, headings)])


def _entries(table: Table, column: str, codebook: Codebook) -> tuple[np.ndarray, str]:
    """Each row's index in the codebook, and what the column was taken for."""
    keys, first_rows, inverse = np.unique(
        table.text(column), return_index=True, return_inverse=True
    )
    found, meaning = [codebook.find(key) for key in keys], "a pattern's ID or name"
    numbers = np.array([number_in(key) for key in keys])
    if column == _DIRECTION or (None in found and codebook.ids is None and numbers.min() < 0):
        aims_deg = np.empty(0) if codebook.azimuth_deg is None else codebook.azimuth_deg
        near = np.abs(degrees(table.take(first_rows), column)[:, None] - aims_deg) < 1e-6
        found = [int(row.argmax()) if row.sum() == 1 else None for row in near]
        meaning = "a beam's azimuth"
    elif codebook.ids is None and np.isfinite(numbers).all():
        start = 0 if 0 in numbers else 1
        if start == 1 and numbers.max() < len(codebook):
            raise InputError(
                f"{table.path}: the codebook has no IDs, and {table.heading(column)} may count its "
                "patterns from 0 or from 1; add an id column to the codebook"
            )
        inside = np.isin(numbers - start, np.arange(len(codebook)))
        found = [int(n) - start if ok else None for n, ok in zip(numbers, inside, strict=True)]
        meaning = f"a pattern's place, counted from {start},"
    if None in found:
        row = min(row for row, index in zip(first_rows, found, strict=True) if index is None)
        key = table.text(column)[row]
        hint = "; the log holds its own patterns, so leave out --codebook"
        raise InputError(
            f"{table.place(row)}: {key[:40]!r} is not {meaning} in the codebook"
            + hint * looks_like_patterns([key])
        )
    return np.array(found)[inverse], meaning
