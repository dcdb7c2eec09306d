"""What a system adds to a run: figures for its metrics, and tables and plots for its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Line:
    """One series of a plot. `low` and `high` are the ends of each point's interval."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    style: Literal["line", "dashed", "points", "both"] = "line"


@dataclass(frozen=True)
class Chart:
    """A plot, as plain numbers, so that a stored run can be drawn again."""

    caption: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    log_y: bool = False

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Chart":
        """The chart whose `dataclasses.asdict` was `stored`."""
        return cls(**{**stored, "lines": [Line(**line) for line in stored["lines"]]})


@dataclass(frozen=True)
class Findings:
    """`figures` join the run's metrics. A table of over two columns starts with its headings."""

    figures: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)
    charts: Sequence[Chart] = ()
    notes: Sequence[str] = ()  # what a reader must know before quoting the figures

    @classmethod
    def joined(cls, parts: Sequence["Findings"]) -> "Findings":
        return cls(
            {key: value for part in parts for key, value in part.figures.items()},
            {title: rows for part in parts for title, rows in part.tables.items()},
            [chart for part in parts for chart in part.charts],
            [note for part in parts for note in part.notes],
        )
