"""Size limits, checked from a file's headers before its arrays are read."""

import math
from collections.abc import Sequence
from pathlib import Path

from hil.common.errors import InputError

MAX_CODES = 2**27  # probes times cells
MAX_VALUES = 2**25  # probes times tones times port pairs
MAX_TONES = 4096
MAX_STORED_BYTES = 2**31  # of metahil's own files, unpacked
MAX_SWEEP_BYTES = 2**25  # of each file
MAX_FILES = 100_000  # in a folder of measurements


def require_within(path: Path, what: str, shape: Sequence[int], limit: int) -> None:
    """Refuse `what` if an array of `shape` holds more than `limit` of them."""
    if (size := math.prod(map(int, shape))) > limit:
        raise InputError(f"{path}: {size:,} {what} pass the limit of {limit:,}")
