"""Angles, points and ranges, as people type them or as Python gives them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hil.common.errors import InputError

MAX_ANGLES = 100_000

Numbers = str | ArrayLike


def numbers(given: Numbers, what: str, form: str, counts: Sequence[int] = ()) -> np.ndarray:
    """Finite numbers `[n]` from text with commas, or from numbers. `n` is one of any `counts`."""
    wrong = InputError(f"{what} takes {form}, not {given!r}")
    if isinstance(given, str):
        plain = given.replace("\N{MINUS SIGN}", "-").replace("\N{DEGREE SIGN}", "")
        given = plain.strip("()[] ").split(",")
    try:
        values = np.asarray(given, float).ravel()
    except (TypeError, ValueError):
        raise wrong from None
    if not (values.size and np.isfinite(values).all()) or (counts and values.size not in counts):
        raise wrong
    return values


def angles(given: Numbers, what: str) -> np.ndarray:
    """Degrees `[n]` from `FROM:TO:STEP`, which includes TO, or from one angle or a list of them."""
    form = "FROM:TO:STEP in degrees, such as -60:60:2, or a list such as -30,0,30"
    if not (isinstance(given, str) and ":" in given):
        values = numbers(given, what, form)
    elif given.count(":") != 2 or "," in given:
        raise InputError(f"{what} takes {form}, not {given!r}")
    else:
        values = _range(*numbers(given.replace(":", ","), what, form, [3]).tolist(), what=what)
    if len(np.unique(values)) < len(values):
        raise InputError(f"{what} gives an angle twice")
    return values


def _range(first: float, last: float, step: float, *, what: str) -> np.ndarray:
    steps = abs((last - first) / step) if step else math.inf
    # MATLAB puts the step in the middle. Taken our way, that would scan the wrong angles.
    matlab_steps = (step - first) / last if last else 0.0
    if not _is_whole(steps) and matlab_steps >= 2 and _is_whole(matlab_steps):
        raise InputError(
            f"{what} takes FROM:TO:STEP, with the step last; did you mean "
            f"{first:g}:{step:g}:{last:g}?"
        )
    if not step or 0 < steps < 1 - 1e-9:
        raise InputError(f"{what}: the step must be over 0, and no longer than from FROM to TO")
    if steps >= MAX_ANGLES:
        raise InputError(f"{what} gives over {MAX_ANGLES:,} angles; take a longer step")
    signed = math.copysign(step, last - first)
    return (first + signed * np.arange(math.floor(steps + 1e-9) + 1)).round(9) + 0.0


def _is_whole(number: float) -> bool:
    return math.isfinite(number) and abs(number - round(number)) < 1e-9
