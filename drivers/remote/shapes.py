"""A device's spec as the keys of a `remote` table, so that both ends can compare them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hil.common.cells import ideal_table
from hil.common.geometry import SurfaceSpec
from hil.common.patterns import format_pattern
from hil.common.settings import Settings
from hil.drivers.surfaces.stores import fixed_patterns_of


def keys_of(spec: Settings, *, brief: bool = False) -> dict[str, Any]:
    """The keys that state `spec`, as JSON values. `brief` leaves the defaults out."""
    keys = spec.model_dump(
        mode="json", exclude={"table", "dac_words"}, exclude_none=True, exclude_defaults=brief
    )
    if isinstance(spec, SurfaceSpec):
        bits = spec.levels.bit_length() - 1
        if spec.table == ideal_table(bits):
            keys["bits"] = bits
        else:
            keys["cells"] = [[cell.real, cell.imag] for cell in spec.table]
    return keys


def table_of(device: Any) -> dict[str, Any]:
    """The keys with which a client's table describes `device`."""
    keys = keys_of(device.spec, brief=True)
    if (patterns := fixed_patterns_of(device)) is not None:
        keys["fixed_patterns"] = pattern_texts(patterns, device.spec)
    return keys


def pattern_texts(patterns: np.ndarray, spec: SurfaceSpec) -> list[str]:
    """Each of `patterns` `[n, layers, rows, cols]` in hex."""
    return [format_pattern(codes, spec.levels) for codes in patterns]


def differing(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `theirs` that `ours` lacks, or gives another value."""
    return {key: value for key, value in theirs.items() if not _same(value, ours.get(key))}


def _same(first: Any, second: Any) -> bool:
    if second is None or isinstance(first, str) or np.shape(first) != np.shape(second):
        return bool(first == second)
    return np.allclose(first, second, rtol=0, atol=1e-6)
