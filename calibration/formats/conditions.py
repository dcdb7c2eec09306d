"""What else changed from row to row. It becomes an axis or a selection, and never a repeat."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import numpy as np

from hil.calibration.formats.options import FileOptions
from hil.calibration.formats.readings import columns_called
from hil.calibration.formats.recording import Account, Recording, in_band
from hil.common.codebooks import AZIMUTH, ELEVATION, degrees
from hil.common.errors import InputError, unknown
from hil.common.headings import HERTZ, column_name, columns_named, in_words, split_unit
from hil.common.tables import Table, number_in

LOG, FOLDER = "log", "folder"  # the columns that say where in a folder a row was found
FREQUENCY = r"((center|centre|carrier|rf|cw)_?)?freq(uency|uencies)?(_?points)?|fc?|carrier"

_ANGLE = f"{AZIMUTH}|{ELEVATION}|(rx|tx)?angles?|theta|phi|rotation|yaw|tilt|pan|turntable|ao[ad]"
_SETUP = (
    "pos|positions?|loc|location|dist|distance|height|[xyz]|pol|polari[sz]ation|ant|antenna|port|"
    "channel|subcarrier|tone|band|freq|frequency|scenario|setup|atten|attenuation|"
    "[tr]x_?gain|(tx|transmit|generator|source)_?(power|level)|^[tr]x$"
)
_OF_THE_PATTERN = "beam|steer|steering|target|design|desired|codebook|phase"
_REPEAT = "rep|repeat|repetition|sample|reading"
_ENDS = {"receiver": "rx(angle)?|receiver|receive", "transmitter": "tx(angle)?|transmitter"}
_ONE_FREQUENCY = 1e-5  # a counter's reading of one carrier wanders by less than this share of it
_MIN_SHARED = 5  # probes, for two sets of rows to be compared
_MAX_COMPARED = 50  # values of one column


def changes_channel(heading: str) -> bool:
    """Whether a column's heading says that rows with other values of it see another channel."""
    if _has_word(heading, _OF_THE_PATTERN):
        return False
    is_length = split_unit(in_words(heading))[1] in ("m", "cm", "mm")
    return _is_angle(heading) or _has_word(heading, _SETUP) or is_length


def conditions_table(path: Path, columns: Mapping[str, np.ndarray], probes: int) -> Table:
    """Arrays `[probes]` as a table, for `selected` and `arranged`."""
    rows = np.empty((probes, len(columns)), object)
    for index, values in enumerate(columns.values()):
        rows[:, index] = [str(value) for value in values.tolist()]
    names = [column_name(name) for name in columns]
    return Table(path, list(columns), names, rows, 1 + np.arange(probes), place_name="probe")


def selected(table: Table, options: FileOptions, account: Account) -> np.ndarray:
    """The rows `[rows]` that `--where` keeps. Of several values for one column, any will do."""
    masks: dict[str, np.ndarray] = {}
    for condition in options.where or ():
        typed, _, value = (part.strip() for part in condition.partition("="))
        column = _column(table, typed, "--where")
        if not (mask := _matches(table, column, typed, value)).any():
            raise InputError(
                f"{table.path}: no row has {condition}; {table.heading(column)} is "
                f"{_some(table.text(column))}"
            )
        masks[column] = masks.get(column, False) | mask
    kept = np.all([np.ones(len(table), bool), *masks.values()], axis=0)
    if not kept.any():
        raise InputError(f"{table.path}: no row has {' and '.join(options.where or ())}")
    if masks:
        account.rows.append(f"--where keeps {kept.sum():,} of {len(table):,} rows")
    return kept


def arranged(
    recording: Recording, table: Table, others: Sequence[str], options: FileOptions
) -> Recording:
    """`recording`, whose probes are the rows of `table`, with the `others` columns accounted for.

    Angles become positions and frequencies become tones. Any other column that changes the channel
    is refused.
    """
    notes = recording.account.columns
    for typed in options.ignore or ():
        if (column := _column(table, typed, "--ignore")) not in others:
            raise InputError(f"{table.path}: {typed} cannot be ignored, since it is read")
        notes[table.heading(column)] = "ignored, as asked"
    others = [name for name in others if table.heading(name) not in notes]
    at = _positions(table, others, options, recording.account) if options.moving else {}
    frequencies_hz = None
    if recording.frequencies_hz is None and recording.response.shape[1] == 1:
        frequencies_hz = _frequencies_hz(table, others, recording.account)
    places = _numbered(len(table), *at.values())
    probes = _numbered(len(table), places, _pattern_numbers(recording.codes))
    settings = _numbered(len(table), probes, *([] if frequencies_hz is None else [frequencies_hz]))
    left = [name for name in others if table.heading(name) not in notes]
    for name in sorted(left, key=lambda name: not changes_channel(table.heading(name))):
        notes[table.heading(name)] = _harmless(recording, table, name, settings, places, options)
    recording = replace(recording, at=at)
    if frequencies_hz is None:
        return recording
    if not np.ptp(frequencies_hz):
        carrier = {"frequency_hz": float(frequencies_hz[0])}
        return replace(recording, nominal=recording.nominal | carrier)
    return _by_frequency(recording, table, frequencies_hz, probes, options)


def _has_word(heading: str, words: str) -> bool:
    return bool(re.search(rf"(^|_)({words})(_|$)", split_unit(in_words(heading))[0]))


def _is_angle(heading: str) -> bool:
    in_degrees = split_unit(in_words(heading))[1] in ("deg", "rad")
    named = _has_word(heading, _ANGLE) or (
        in_degrees and not _has_word(heading, "temp|temperature")
    )
    return named and not _has_word(heading, _OF_THE_PATTERN)


def _column(table: Table, typed: str, option: str) -> str:
    found = [name for name in table.columns if table.heading(name) == typed]
    for name in (typed, split_unit(typed)[0]):
        found = found or columns_called(table.columns, name)
    if not found and re.fullmatch(FREQUENCY, split_unit(typed)[0]):
        found = columns_named(table.columns, [FREQUENCY])
    if len(found) != 1:
        raise InputError(f"{table.path}: {option}: {unknown('column', typed, table.columns[:40])}")
    return found[0]


def _matches(table: Table, column: str, typed: str, value: str) -> np.ndarray:
    """By text, with `*` for anything; or by number, which may be a range `FROM:TO`."""
    texts, inverse = np.unique(table.text(column), return_inverse=True)
    wanted = value.casefold().replace("[", "[[]")
    same = [
        fnmatchcase(text, wanted) or (column == LOG and PurePosixPath(text).stem == wanted)
        for text in map(str.casefold, texts)
    ]
    if any(same) and np.isnan(number_in(value)):
        return np.array(same)[inverse]
    ends = np.array([number_in(end) for end in value.split(":")[:2]])
    own_unit = table.unit(column)
    unit = split_unit("in " + re.sub(r".*[\d.]", "", value))[1] or split_unit(typed)[1]
    if unit and own_unit and unit != own_unit:
        if not {unit, own_unit} <= set(HERTZ):
            raise InputError(f"{table.path}: --where: {column} is in {own_unit}, not in {unit}")
        ends *= HERTZ[unit] / HERTZ[own_unit]
    numbers, slack = np.array([*map(number_in, texts)]), 1e-9 * (1 + np.abs(ends).max())
    return ((numbers >= ends.min() - slack) & (numbers <= ends.max() + slack))[inverse]


def _distinct(texts: Sequence[str]) -> list[str]:
    """One spelling of each value. An empty cell is no value."""
    found: dict[float | str, str] = {}
    for text in filter(None, dict.fromkeys(texts)):
        number = number_in(text)
        word = text.casefold() if text.isascii() else text  # other letters may be misread
        found.setdefault(word if np.isnan(number) else round(number, 9), text)
    return list(found.values())


def _some(texts: Sequence[str]) -> str:
    values = _distinct(texts)
    return ", ".join(values[:6]) + (f" and {len(values) - 6:,} more" if len(values) > 6 else "")


def _numbered(rows: int, *columns: np.ndarray) -> np.ndarray:
    """A number `[rows]` for each distinct combination of the columns' values."""
    stacked = np.stack([np.zeros(rows), *columns], axis=1).round(9) + 0.0
    return np.unique(stacked, axis=0, return_inverse=True)[1].ravel()


def _pattern_numbers(codes: np.ndarray) -> np.ndarray:
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in codes])


def _positions(
    table: Table, others: Sequence[str], options: FileOptions, account: Account
) -> dict[str, np.ndarray]:
    """The angles of what is moving, by axis."""
    still = "|".join(words for end, words in _ENDS.items() if end != options.moving)
    heading = table.heading
    angles = [name for name in others if _is_angle(heading(name)) and any(table.text(name))]
    if options.moving != "surface":
        angles = [name for name in angles if not _has_word(heading(name), still)]
    varying = [name for name in angles if len(_distinct(table.text(name))) > 1]
    if not varying:
        raise InputError(
            f"{table.path}: --moving would have no effect: no column holds several angles of the "
            f"{options.moving}"
        )
    tilts = [name for name in angles if _has_word(heading(name), f"{ELEVATION}|tilt")]
    at = {}
    for axis in ("azimuth_deg", "elevation_deg"):
        is_elevation = axis == "elevation_deg"
        along = [name for name in angles if (name in tilts) == is_elevation]
        names = [name for name in along if name in varying] or along[:1]
        if not names:
            continue
        at[axis] = degrees(table, names[0])
        for name in names[1:]:
            # Both antennas' angles follow a surface that turns between them.
            if min(np.ptp(degrees(table, name) + sign * at[axis]) for sign in (1, -1)) > 1e-6:
                raise InputError(
                    f"{table.path}: {heading(names[0])} and {heading(name)} both "
                    "vary. Hold one still with --where, or name them azimuth_deg and "
                    "elevation_deg with --columns"
                )
            account.columns[heading(name)] = f"follows {heading(names[0])}"
        unit = {"deg": "degrees", "rad": "radians"}.get(table.unit(names[0]))
        if unit is None:
            account.assumed["angle_unit"] = "degrees"
        account.columns[heading(names[0])] = (
            f"the {options.moving}'s {axis.removesuffix('_deg')} in "
            f"{unit or 'degrees (assumed: the file states no unit)'}"
        )
    return {"azimuth_deg": np.zeros(len(table))} | {
        axis: values.round(9) for axis, values in at.items()
    }


def _frequencies_hz(table: Table, others: Sequence[str], account: Account) -> np.ndarray | None:
    """Each row's frequency, if a column gives it."""
    names = columns_named(others, [FREQUENCY])
    if not names:
        return None
    heading, values = table.heading(names[0]), _distinct(table.text(names[0]))
    unit = table.unit(names[0])
    scale = HERTZ.get(unit or "hz", np.nan)
    if len(values) > 1:
        column = table.numbers(names[0]) * scale
    else:  # one value mixes nothing up, so it is no reason to refuse the log
        column = np.full(len(table), number_in("".join(values)) * scale)
    if not column.min() >= 1e6:
        if len(values) > 1:
            raise InputError(
                f"{table.path}: {heading} is {_some(values)}, which are no radio frequencies in "
                "Hz; state the unit in the heading, or keep one value with --where"
            )
        return None
    if np.ptp(column) <= _ONE_FREQUENCY * column[0]:
        column = np.full(len(column), np.median(column))
    shown = unit[:-2].upper().replace("K", "k") + ("Hz" if unit else "Hz (assumed)")
    account.columns[heading] = f"the {'tones' if np.ptp(column) else 'carrier'}, in {shown}"
    return column


def _by_frequency(
    recording: Recording, table: Table, column: np.ndarray, probes: np.ndarray, options: FileOptions
) -> Recording:
    frequencies_hz = np.unique(column)
    frequencies_hz = frequencies_hz[in_band(table.path, frequencies_hz, options)]
    rows = [np.flatnonzero(column == frequency_hz) for frequency_hz in frequencies_hz]
    rows = [found[np.argsort(probes[found], kind="stable")] for found in rows]
    for frequency_hz, others in zip(frequencies_hz, rows, strict=True):
        if not np.array_equal(probes[others], probes[rows[0]]):
            raise InputError(
                f"{table.place(others.min())}: the patterns at the frequency {frequency_hz:.10g} "
                f"Hz are not those at {frequencies_hz[0]:.10g} Hz; fit one frequency, with "
                "--where, or with --frequency-hz and --bandwidth-hz 0"
            )
    by_tone = np.transpose(rows)[np.argsort(rows[0])]
    first = recording.rows(by_tone[:, 0])
    return replace(first, response=recording.response[by_tone, 0], frequencies_hz=frequencies_hz)


def _harmless(
    recording: Recording,
    table: Table,
    name: str,
    settings: np.ndarray,
    places: np.ndarray,
    options: FileOptions,
) -> str:
    """How a column that is not read was understood. It is refused if it changes the channel."""
    heading, texts = table.heading(name), table.text(name)
    values = _distinct(texts)
    if len(values) < 2:
        return f"always {values[0][:60]}" if values else "empty"
    remedies = [f'keep one value with --where "{heading}={values[0]}"']
    if changes_channel(heading):
        problem = "so its rows are not repeats"
        if _is_angle(heading) and not options.moving:
            remedies.insert(0, "fit all angles with --moving surface, receiver or transmitter")
    elif _has_word(heading, _REPEAT):
        return "ignored"
    else:
        problem = _disagreement(recording, np.array(texts), settings, places, name in (LOG, FOLDER))
        if not problem:
            return f"{len(values):,} {name}s, merged" if name in (LOG, FOLDER) else "ignored"
    raise InputError(
        f"{table.path}: the column {heading} takes {len(values):,} values ({_some(values)}), "
        f'{problem}. Either {"; or ".join(remedies)}; or give --ignore "{heading}" if it does '
        "not change the channel"
    )


def _disagreement(
    recording: Recording,
    texts: np.ndarray,
    settings: np.ndarray,
    places: np.ndarray,
    needs_proof: bool,
) -> str:
    """Why rows with different `texts` cannot be merged, or "" if they can.

    Separate files `need proof`: shared probes that agree, or positions of their own.
    """
    values, groups, sizes = np.unique(texts, return_inverse=True, return_counts=True)
    if not needs_proof and len(values) > len(texts) / _MIN_SHARED:
        return ""
    power = np.abs(recording.response.reshape(len(texts), -1)) ** 2
    levels_db = 10 * np.log10(np.maximum(power.mean(axis=1), 1e-30))
    order = np.argsort(-sizes, kind="stable")
    merged = groups == order[0]
    for group in order[1 : None if needs_proof else _MAX_COMPARED]:
        rows = groups == group
        _, mine, theirs = np.intersect1d(settings[rows], settings[merged], return_indices=True)
        if len(mine) >= _MIN_SHARED:
            if difference_db := _difference_db(levels_db[rows][mine], levels_db[merged][theirs]):
                return f"and the same probes read {difference_db:.1f} dB apart at {values[group]}"
        elif needs_proof and np.isin(places[rows], places[merged]).mean() > 0.5:
            return "which share too few probes to show that the channel was the same"
        merged |= rows
    return ""


def _difference_db(first_db: np.ndarray, second_db: np.ndarray) -> float:
    """The rms difference of two readings of the same probes, or 0 if noise may explain it."""
    mean_db = (first_db + second_db) / 2
    apart_db = (first_db - second_db)[mean_db >= np.median(mean_db)]  # weak readings are noisy
    rms_db = float(np.sqrt(np.mean(apart_db**2)))
    shifted = abs(apart_db.mean()) > max(1.0, 5 * apart_db.std() / np.sqrt(len(apart_db)))
    return rms_db if shifted or rms_db > max(2.0, 0.5 * mean_db.std()) else 0.0
