"""Reading the Touchstone files that an index names, through scikit-rf."""

from pathlib import Path

import numpy as np

from hil.calibration.formats.extras import library
from hil.calibration.formats.options import FileOptions
from hil.calibration.formats.recording import in_band
from hil.common.errors import InputError
from hil.common.limits import MAX_TOUCHSTONE_BYTES, MAX_VALUES, require_within
from hil.common.progress import progress
from hil.common.tables import Table


def read_sweeps(table: Table, column: str, options: FileOptions) -> tuple[np.ndarray, np.ndarray]:
    """The response `[n, tones, rx, tx]` in the files of `column`, and its frequencies."""
    paths = _files(table, column)
    swept_hz, first = _sweep(paths[0], options)
    kept = in_band(paths[0], swept_hz, options)
    shape = (len(paths), len(kept), *first.shape[1:])
    require_within(table.path, "values (keep fewer with --bandwidth-hz)", shape, MAX_VALUES)
    response = np.empty(shape, complex)
    with progress(f"Reading {len(paths)} Touchstone files", len(paths)) as tick:
        for row, path in enumerate(paths):
            frequencies_hz, values = _sweep(path, options)
            if len(frequencies_hz) != len(swept_hz) or np.abs(frequencies_hz - swept_hz).max() > 1:
                raise InputError(
                    f"{path} has {_span(frequencies_hz)}, but {paths[0].name} has "
                    f"{_span(swept_hz)}: one is cut short, or they are of different sweeps"
                )
            response[row] = values[kept]
            tick()
    return response, swept_hz[kept]


def _span(frequencies_hz: np.ndarray) -> str:
    return f"{len(frequencies_hz)} points, {frequencies_hz[0]:.10g} to {frequencies_hz[-1]:.10g} Hz"


def _files(table: Table, column: str) -> list[Path]:
    folder = table.path.parent
    # Windows ignores letter case, so an index written there may not match the names exactly.
    by_name = {path.name.lower(): path for path in folder.iterdir()}
    rows: dict[Path, int] = {}
    for row, name in enumerate(table.text(column)):
        path = folder / name.replace("\\", "/")
        if len(name) <= 255 and not path.is_file():
            path = by_name.get(name.lower(), path)
        if len(name) > 255 or not path.is_file():
            raise InputError(f"{table.place(row)}: there is no file {name[:255]!r} in {folder}")
        if rows.setdefault(path, row) != row:
            raise InputError(
                f"{table.place(row)}: {name} is also on line {table.lines[rows[path]]}, "
                "but a file holds one probe"
            )
    return list(rows)


def _sweep(path: Path, options: FileOptions) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies `[f]`, and S-parameters `[f, rx, tx]`."""
    # Not skrf.Network, which tries to unpickle a file first.
    parser = library("skrf.io.touchstone", "reading Touchstone").Touchstone
    require_within(path, "bytes", [path.stat().st_size], MAX_TOUCHSTONE_BYTES)
    try:
        with np.errstate(all="ignore"):
            frequencies_hz, s = parser(path).get_sparameter_arrays()
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(f"{path}: cut short, or not a Touchstone file ({error})") from error
    if not len(frequencies_hz):
        raise InputError(f"{path}: it holds no data")
    rx, tx = options.ports
    if max(*rx, *tx) > s.shape[1]:
        raise InputError(
            f"{path}: it has no port {max(*rx, *tx)}, only {s.shape[1]}; "
            "choose ports with --tx-ports and --rx-ports"
        )
    values = s[:, np.array(rx)[:, None] - 1, np.array(tx) - 1]
    if not (finite := np.isfinite(values).all(axis=(1, 2)) & np.isfinite(frequencies_hz)).all():
        raise InputError(f"{path}: the point at {frequencies_hz[~finite][0]:.10g} Hz is not finite")
    return frequencies_hz, values
