"""Probes in MATLAB structs, such as `patterns.rand` beside `results.rand.logmagDataPoints`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from hil.calibration.formats.conditions import FREQUENCY, conditions_table
from hil.calibration.formats.options import FileOptions
from hil.calibration.formats.readings import read_readings, reading_columns
from hil.calibration.formats.recording import Account, Recording, stated_bits
from hil.calibration.formats.variables import Arrays, listed
from hil.common.codebooks import PATTERN
from hil.common.errors import InputError
from hil.common.headings import HERTZ, column_name, columns_named, split_unit
from hil.common.patterns import read_any_size
from hil.common.tables import Table

_SET = re.compile(r"\s*set\s*=\s*(.*?)\s*", re.IGNORECASE)
_NOMINAL = ("pitch_m", "gap_m", "bits")


class _Numbers(Table):
    """Readings that are numbers already. A row's `line` is its probe."""

    def unit(self, column: str) -> str:
        return split_unit(column)[1]

    def numbers(self, column: str) -> np.ndarray:
        return self.rows[:, self.columns.index(column)]


def read_structs(path: Path, fields: Arrays, options: FileOptions) -> tuple[Recording, FileOptions]:
    """The probes of one set among a file's `fields`, and the options that are still to be applied.

    A set is a field of patterns, and the readings in a struct of the same name.
    """
    sets = _sets(fields, options)
    where = options.where or ()
    wanted = [match[1].lower() for text in where if (match := _SET.fullmatch(text))]
    chosen = [name for name in sets if not wanted or name.lower() in wanted]
    if not sets:
        raise InputError(
            f"{path}: it needs the variables codes and response (or power_dbm), or structs of "
            f"patterns and their readings, and has {listed(list(fields))}"
        )
    if len(chosen) != 1:
        raise InputError(
            f"{path}: it holds the sets {listed(list(sets))}; choose one with --where set=NAME"
        )
    patterns, parts = sets[chosen[0]]
    account = Account(columns={patterns: "the patterns"})
    frequencies_hz = _frequencies_hz(fields, next(iter(parts.values())), account)
    tones = 1 if frequencies_hz is None else len(frequencies_hz)
    values = np.stack([_by_probe(path, name, fields[name], tones) for name in parts.values()], -1)
    probes = len(values)
    nominal = {
        _last(name): array.tolist() for name, array in fields.items() if _last(name) in _NOMINAL
    }
    if frequencies_hz is not None and tones == 1:
        nominal["frequency_hz"], frequencies_hz = frequencies_hz.item(), None
    recording = Recording(
        path,
        _codes(path, patterns, fields[patterns], probes, options),
        values[..., None],
        lambda probe: f"{path}, probe ({probe + 1})",
        frequencies_hz=frequencies_hz,
        nominal=nominal,
        account=account,
    )
    if values.dtype.kind == "c":
        account.columns[next(iter(parts.values()))] = "the complex response"
    elif "complex" in parts:
        raise InputError(f"{path}: {parts['complex']} is not complex; see --power-column")
    else:
        names, lines = [*map(_last, parts.values())], np.repeat(1 + np.arange(probes), tones)
        rows = values.reshape(probes * tones, -1).astype(float)
        table = _Numbers(path, [*parts.values()], names, rows, lines, place_name="probe")
        found = read_readings(table, {part: [_last(parts[part])] for part in parts}, options)
        account.include(found.account)
        response = found.values.reshape(probes, tones, 1, 1)
        recording = replace(recording, response=response, phase=found.phase)
    rest = tuple(text for text in where if not _SET.fullmatch(text))
    return recording, options.model_copy(update={"where": rest or None})


def _last(name: str) -> str:
    """A field's own name, as that of a column: `results.phaseDataPoints` gives `phase`."""
    return re.sub(r"(?<=.)_?(data_?)?(points|values)$", "", column_name(name.rpartition(".")[2]))


def _sets(fields: Arrays, options: FileOptions) -> dict[str, tuple[str, dict[str, str]]]:
    """By each set's name: the field of its patterns, and that of each part of its readings."""
    typed = {key: name for key, name in options if key.endswith("_column") and name}
    short = options.model_copy(update={key: _last(name) for key, name in typed.items()})
    inside = {name.rpartition(".")[0] for key, name in typed.items() if key != "pattern_column"}
    patterns = {}
    for name in fields:
        steps = name.split(".")
        named = [step for step in steps if columns_named([column_name(step)], PATTERN)]
        if name == options.pattern_column or (named and not options.pattern_column):
            patterns[name] = {*steps} - {*(named or steps[-1:])}
    sets = {}
    for struct in dict.fromkeys(name.rpartition(".")[0] for name in fields):
        own = {_last(name): name for name in fields if name.rpartition(".")[0] == struct}
        parts = reading_columns(list(own), short)
        mine = [name for name, steps in patterns.items() if steps <= {*struct.split(".")}]
        if inside - {""} and options.pattern_column:
            mine = list(patterns)
        if parts and mine and "file" not in parts and inside <= {"", struct}:
            best = max(mine, key=lambda name: len(patterns[name]))
            name = struct.partition(".")[2] or struct
            sets[struct if name in sets else name] = (
                best,
                {part: own[names[0]] for part, names in parts.items()},
            )
    return sets


def _frequencies_hz(fields: Arrays, reading: str, account: Account) -> np.ndarray | None:
    """The frequencies beside the readings, or else those of the whole file."""
    names = [name for name in fields if columns_named([_last(name)], [FREQUENCY])]
    names = [name for name in names if fields[name].dtype.kind in "iuf"]
    names = [name for name in names if reading.startswith(name.rpartition(".")[0])] or names
    if not names:
        return None
    name = max(names, key=lambda name: (name.count("."), fields[name].size))
    values = fields[name]
    if values.ndim > 1 and (values == values[0]).all():  # each probe's struct repeats them
        values = values[0]
    account.columns[name] = "the tones" if values.size > 1 else "the carrier"
    return values.ravel() * HERTZ.get(split_unit(_last(name))[1], 1.0)


def _by_probe(path: Path, name: str, values: np.ndarray, tones: int) -> np.ndarray:
    """`values` as `[n, tones]`."""
    if values.dtype.kind in "iufc":
        if values.ndim == 1 and tones == 1:
            return values[:, None]
        if values.ndim == 2 and tones in values.shape:
            return values if values.shape[1] == tones else values.T
    raise InputError(
        f"{path}: {name} must hold a number for each pattern and each of {tones} frequencies, "
        f"but has shape {list(values.shape)}"
    )


def _codes(
    path: Path, name: str, values: np.ndarray, probes: int, options: FileOptions
) -> np.ndarray:
    """`[n, cells]` or `[n, layers, rows, cols]`. MATLAB scripts also count along the last axis."""
    if values.dtype.kind == "U" and values.shape == (probes,):
        table = conditions_table(path, {"pattern": np.char.strip(values)}, probes)
        return read_any_size(table, ["pattern"], options.pattern_sizes, stated_bits(options))[0]
    fits = 2 <= values.ndim <= 4 and probes in (values.shape[0], values.shape[-1])
    if not fits or values.dtype.kind not in "biuf":
        raise InputError(
            f"{path}: there are {probes} readings, so {name} must hold as many patterns, but it "
            f"has shape {list(values.shape)}"
        )
    codes = values if len(values) == probes else np.moveaxis(values, -1, 0)
    return codes[:, None] if codes.ndim == 3 else codes
