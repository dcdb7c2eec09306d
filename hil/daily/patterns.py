"""The patterns of a whole bench: as text, from a file, or from a run folder."""

import os
import re
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from hil.common.codebooks import read_codebook
from hil.common.errors import InputError, unknown
from hil.common.layout import Codes, CodesLike, Layout, count, take
from hil.common.patterns import format_pattern, parse_pattern
from hil.common.settings import naming
from hil.common.stored import MODEL_FILE, latest
from hil.runs.folder import Run

Pattern = str | Path | CodesLike

_NAMED = re.compile(r"(?:^|[\s,;]+)([\w-]+)=")
_FILE_NAME = re.compile(r".*([/\\].*|\.[A-Za-z]\w*)")


def pattern_text(layout: Layout, codes: Codes) -> str:
    """One pattern as hex. Several surfaces give `NAME=0x...,NAME=0x...`."""
    texts = {n: format_pattern(codes[n], spec.levels) for n, spec in layout.surfaces.items()}
    if len(texts) == 1:
        return next(iter(texts.values()))
    return ",".join(f"{name}={text}" for name, text in texts.items())


def read_pattern(pattern: Pattern, layout: Layout, pick: str | int | None = None) -> Codes:
    """The codes of each surface `[layers, rows, cols]` that text, a file or a run folder gives.

    `pick` chooses among several: an ID or a name in a codebook, or a state of a trained model.
    """
    if isinstance(pattern, str | Path):
        path = os.path.expanduser(pattern)  # noqa: PTH111 (pattern text may be no valid path)
        if os.path.isdir(path) and path:  # noqa: PTH112
            return _of_run(Path(path), layout, pick)
        if os.path.isfile(path):  # noqa: PTH113
            return _of_file(Path(path), layout, pick)
        if isinstance(pattern, Path) or _FILE_NAME.fullmatch(pattern):
            raise InputError(f"{pattern}: no such file or run folder")
    _refuse_pick(pick)
    return _of_text(pattern, layout) if isinstance(pattern, str) else layout.checked(pattern)


def trained_codes(folder: Path) -> Codes:
    """A run's trained codes `[states, layers, rows, cols]`. Empty if it has none."""
    path = latest(folder, MODEL_FILE) / MODEL_FILE
    if not path.is_file():
        return {}
    try:
        with safe_open(path, "np") as file:
            keys = [key for key in file.keys() if key.startswith("codes/")]  # noqa: SIM118
            return {key.removeprefix("codes/"): file.get_tensor(key) for key in keys}
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: cannot read the model ({error})") from error


def found_pattern(run: Run) -> str | None:
    """The best pattern of a scan or a focus, as text."""
    return run.metrics.get("pattern") or run.metrics.get("best", {}).get("pattern")


def _of_text(text: str, layout: Layout) -> Codes:
    specs = layout.surfaces
    before, *parts = _NAMED.split(text.strip())
    named = dict(zip(parts[::2], parts[1::2], strict=True))
    if not named and len(specs) == 1:
        return {name: parse_pattern(text, spec) for name, spec in specs.items()}
    if stranger := next((name for name in named if name not in specs), None):
        raise unknown("surface", stranger, specs)
    if before or sorted(parts[::2]) != sorted(specs):
        form = ",".join(f"{name}=0x..." for name in specs)
        raise InputError(f"give each surface its pattern once, as {form}")
    codes = {}
    for name, spec in specs.items():
        with naming(name):
            codes[name] = parse_pattern(named[name], spec)
    return codes


def _of_file(path: Path, layout: Layout, pick: str | int | None) -> Codes:
    if len(layout.surfaces) > 1:
        form = ",".join(f"{name}=0x..." for name in layout.surfaces)
        raise InputError(f"{path} holds the patterns of one surface; for this bench, give {form}")
    ((name, spec),) = layout.surfaces.items()
    codebook = read_codebook(path, spec)
    index = 0 if pick is None and len(codebook) == 1 else codebook.find(str(pick))
    if index is None:
        first, last = (codebook.entry(end)["id"] for end in (0, len(codebook) - 1))
        problem = f"holds {len(codebook)} patterns" if pick is None else f"has no pattern {pick!r}"
        raise InputError(f"{path} {problem}; choose one with --id, from {first} to {last}")
    return {name: codebook.codes[index]}


def _of_run(folder: Path, layout: Layout, pick: str | int | None) -> Codes:
    run = Run.open(folder)
    with naming(str(folder)):
        _require_same_surfaces(run, layout)
        if text := found_pattern(run):
            _refuse_pick(pick)
            return _of_text(text, layout)
        if not (states := trained_codes(folder)):
            raise InputError(
                "this run has no pattern to set. A scan, a focus, or a model with fixed codes has"
            )
        if len(states) == len(layout.surfaces) == 1:
            states = dict(zip(layout.surfaces, states.values(), strict=True))
        numbers = [str(state) for state in range(count(states))]
        if (pick is not None or len(numbers) > 1) and str(pick) not in numbers:
            raise InputError(f"choose a state of the model with --id, from 0 to {numbers[-1]}")
        return layout.checked(take(states, int(pick or 0)))


def surface_facts(layout: Layout) -> list[list[int]]:
    """Each surface's layers, rows, columns and codes, which pattern text alone does not tell."""
    return [[*spec.shape, spec.levels] for spec in layout.surfaces.values()]


def _require_same_surfaces(run: Run, layout: Layout) -> None:
    then, now = run.record.get("surfaces"), surface_facts(layout)
    if then and not np.array_equal(then, now):
        raise InputError(
            f"its surfaces have the layers, rows, columns and codes {then}, but the bench has {now}"
        )


def _refuse_pick(pick: str | int | None) -> None:
    if pick is not None:
        raise InputError("--id chooses among several patterns, and this is only one")
