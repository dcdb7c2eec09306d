"""Recording probes as they arrive, in a file that stays readable whenever the process dies.

The file is one line of JSON, then fixed-size records. A record cut short is left out.
"""

import json
import os
import time
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np

from calibration.measurements import Measurements
from drivers.errors import InputError
from drivers.layout import Codes, Layout
from drivers.stored import check_header, header

FILE_NAME = "measurements.journal"
_SYNC_EVERY_S = 0.1


def _record_type(layout: Layout) -> np.dtype:
    codes = [(f"codes/{name}", "u1", spec.shape) for name, spec in layout.surfaces.items()]
    return np.dtype(
        [*codes, ("response", "<c8", layout.shape), ("time_s", "<f8"), ("drift", "<c8")]
    )


class Journal:
    """A new journal for probes like those of `template`.

    Each probe reaches the operating system before `append` returns, so a killed process loses
    none. They are forced to the disk ten times a second.
    """

    def __init__(self, path: Path, template: Measurements) -> None:
        self._record = np.zeros((), _record_type(template.layout))
        self._file = path.open("xb")
        self._file.write(json.dumps(header("journal") | template.description()).encode() + b"\n")
        self._sync()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        with self._file:
            self._sync()

    def append(self, codes: Codes, response: np.ndarray, time_s: float, drift: complex) -> None:
        """Add one probe: each surface's `[layers, rows, cols]`, and `[tones, rx, tx]`."""
        record = self._record
        for name, pattern in codes.items():
            record[f"codes/{name}"] = pattern
        record["response"], record["time_s"], record["drift"] = response, time_s, drift
        self._file.write(record.tobytes())
        self._file.flush()
        if time.monotonic() - self._synced_s > _SYNC_EVERY_S:
            self._sync()

    def _sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._synced_s = time.monotonic()


def read_journal(path: Path) -> Measurements:
    """Every whole probe in a journal."""
    with path.open("rb") as file:
        try:
            description = json.loads(file.readline())
        except ValueError as error:
            raise InputError(f"{path}: not a metahil journal file") from error
        check_header(description, "journal", path)
        layout = Layout.model_validate(description["layout"])
        records = np.fromfile(file, _record_type(layout))
    codes = {name: records[f"codes/{name}"] for name in layout.surfaces}
    columns = {name: records[name].copy() for name in ("response", "time_s", "drift")}
    return Measurements.described(description, codes=codes, **columns)
