"""A trial's figures by name, and their means over seeds."""

import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hil.common.intervals import student_reach
from hil.studies.file import dotted, shown


@dataclass(frozen=True)
class Mean:
    """One figure at one point. `reach` is half its 95% interval, which one seed does not give."""

    point: dict[str, Any]
    figure: str
    seeds: int
    value: float | None  # None if a seed gave no finite number
    reach: float | None

    def row(self) -> dict[str, Any]:
        low = high = None
        if self.value is not None and self.reach is not None:
            low, high = self.value - self.reach, self.value + self.reach
        own = {"figure": self.figure, "seeds": self.seeds, "mean": self.value}
        return self.point | own | {"low": low, "high": high}


def figures_of(metrics: Mapping[str, Any], calibration: Mapping[str, Any] | None) -> dict[str, Any]:
    """Every number among a run's metrics by its dotted name, the one over the air first."""
    metric, found = metrics["metric"], dict(metrics)
    if calibration:  # the bench's totals include it, as they do in a run that calibrates itself
        bench, spent = metrics["bench"], calibration["bench"]
        found["bench"] = {key: bench[key] + spent[key] for key in ("time_s", "surface_writes")}
        found["bench"]["stages"] = spent["stages"] | bench["stages"]
    numbers = {name: v for name, v in dotted(found).items() if isinstance(v, int | float)}

    def rank(name: str) -> tuple[bool, bool]:
        return name != f"{metric}.over_the_air", name.partition(".")[0] != metric

    return {name: numbers[name] for name in sorted(numbers, key=rank)}


def means_of(trials: Iterable[tuple[dict[str, Any], Mapping[str, float]]]) -> list[Mean]:
    """For the point and the figures of each trial, the means with Student's t intervals."""
    groups: dict[tuple[str, str], tuple[dict[str, Any], list[float]]] = {}
    for point, figures in trials:
        for name, value in figures.items():
            groups.setdefault((shown(point), name), (point, []))[1].append(float(value))
    means = []
    for (_, name), (point, values) in groups.items():
        count, mean, reach = len(values), None, None
        if all(map(math.isfinite, values)):
            mean = statistics.fmean(values)
            if count > 1:
                reach = student_reach(values)
        means.append(Mean(point, name, count, mean, reach))
    return means
