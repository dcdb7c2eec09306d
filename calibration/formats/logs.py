"""CSV logs: a pattern on each row, with a power, a complex value or a Touchstone file."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hil.calibration.formats.options import PORT_OPTIONS, FileOptions
from hil.calibration.formats.recording import Recording, amplitudes, in_band, stated_bits
from hil.calibration.formats.touchstone import read_sweeps
from hil.calibration.measurements import Phase
from hil.common.errors import InputError
from hil.common.headings import column_name
from hil.common.patterns import read_patterns
from hil.common.tables import Table, read_table

_ONE_FREQUENCY = 1e-5  # a counter's reading of one carrier wanders by less than this share of it


def read_log(path: Path, options: FileOptions, *, index: bool = False) -> Recording:
    """A log. As an `index`, its rows must name Touchstone files."""
    pattern = column_name(options.pattern_column or "pattern")
    choices = _value_columns(path, options, index)

    def values_in(names: Sequence[str]) -> str | None:
        return next((kind for kind in choices if set(choices[kind]) <= set(names)), None)

    wanted = " or ".join(" + ".join(map(repr, names)) for names in choices.values())
    table = read_table(
        path,
        lambda names: pattern in names and values_in(names) is not None,
        f"{pattern!r}, and {wanted}; for other names, see --pattern-column and the like",
    )
    cells = math.prod(options.shape) if options.shape else None
    codes, bits = read_patterns(table, [pattern], cells, stated_bits(options))
    nominal = {} if bits is None else {"bits": bits}
    kind = values_in(table.columns)
    if kind == "file":
        response, frequencies_hz = read_sweeps(table, choices[kind][0], options)
        return Recording(path, codes, response, table.place, "known", frequencies_hz, nominal)
    options.refuse(PORT_OPTIONS, path, "it names no Touchstone files")
    phase: Phase = "power" if kind == "power" else "known"
    if kind == "power":
        values = amplitudes(table.numbers(choices[kind][0]), table.place)
    else:
        real, imaginary = (table.numbers(name) for name in choices["complex"])
        values = real + 1j * imaginary
    response = values.reshape(-1, 1, 1, 1)
    recording = Recording(path, codes, response, table.place, phase, nominal=nominal)
    return _by_frequency(recording, table, options)


def _value_columns(path: Path, options: FileOptions, index: bool) -> dict[str, list[str]]:
    """The sets of columns that may hold the values, best first. Naming one rules out the rest."""
    named = {
        "complex": {"re": options.re_column, "im": options.im_column},
        "power": {"power_dbm": options.power_column},
        "file": {"file": options.file_column},
    }
    chosen = [kind for kind, names in named.items() if any(names.values())]
    if len(chosen) > 1:
        raise InputError(f"{path}: name the columns of one kind of value, not of {chosen}")
    if re.search(r"(^|_)([munp]?w|watts?|lin|linear)$", column_name(options.power_column or "")):
        raise InputError(f"{path}: {options.power_column!r} is not in dBm, as the power must be")
    return {
        kind: [column_name(name or default) for default, name in named[kind].items()]
        for kind in chosen or (["file"] if index else named)
    }


def _by_frequency(recording: Recording, table: Table, options: FileOptions) -> Recording:
    """Make tones of a `frequency_hz` column, since rows at two frequencies are not repeats."""
    if "frequency_hz" not in table.columns:
        return recording
    if len(set(table.text("frequency_hz")) - {""}) > 1:
        column = table.numbers("frequency_hz")
    else:  # one value mixes nothing up, so it is no reason to refuse the log
        try:
            column = table.numbers("frequency_hz")
        except InputError:
            return recording
    if np.ptp(column) <= _ONE_FREQUENCY * abs(column[0]):
        carrier = {"frequency_hz": float(np.median(column))} if column[0] >= 1e6 else {}
        return replace(recording, nominal=recording.nominal | carrier)
    frequencies_hz = np.unique(column)
    frequencies_hz = frequencies_hz[in_band(table.path, frequencies_hz, options)]
    rows = [np.flatnonzero(column == frequency_hz) for frequency_hz in frequencies_hz]
    codes = recording.codes[rows[0]]
    for frequency_hz, others in zip(frequencies_hz, rows, strict=True):
        if not np.array_equal(recording.codes[others], codes):
            raise InputError(
                f"{table.place(others[0])}: the patterns at {frequency_hz:.10g} Hz are not those "
                f"at {frequencies_hz[0]:.10g} Hz in the same order; fit one frequency, with "
                "--frequency-hz and --bandwidth-hz 0"
            )
    return replace(
        recording,
        codes=codes,
        response=recording.response[np.transpose(rows), 0],
        place=lambda probe: table.place(rows[0][probe]),
        frequencies_hz=frequencies_hz,
    )
