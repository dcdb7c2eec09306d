"""Timing rivals in turns, so that whatever else the machine does falls on all of them."""

import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from hil.common.errors import RunError

_TURN_S = 0.1


def seconds(call: Callable[[], object]) -> float:
    """The wall time of one call."""
    started_s = time.perf_counter()
    call()
    return time.perf_counter() - started_s


def in_turns(rivals: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each rival's median seconds a call. In its turn a quick one repeats, as in a loop."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            turn = [seconds(call)]
            while sum(turn) < _TURN_S:
                turn.append(seconds(call))
            times[name] += turn
    return {name: statistics.median(values) for name, values in times.items()}


def disagreement(ours: ArrayLike, theirs: ArrayLike, limit: float) -> float:
    """The relative rms difference of two outputs. Past `limit`, their times mean nothing."""
    error = float(np.linalg.norm(np.subtract(ours, theirs)) / np.linalg.norm(theirs))
    if not error <= limit:
        raise RunError(f"the product and its peer disagree by {error:.2g}")
    return error
