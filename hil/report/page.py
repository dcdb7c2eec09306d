"""Putting tables and plots into one HTML file that needs nothing else."""

import base64
import io
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from hil.common.stored import write_whole
from hil.report import beams, facts
from hil.report.figures import figures
from hil.report.positions import position_figures
from hil.runs.folder import Run

_WIDE_IN = (6.0, 11.5)  # past these, a plot takes half of the page, and all of it


def write_page(
    path: Path,
    title: str,
    source: str,
    tables: Mapping[str, Sequence[Sequence[str]]],
    plots: Iterable[tuple[str, Figure]],
    notes: Sequence[str],
    record: Mapping[str, Any],
    headline: str | None = None,
) -> Path:
    """Write a report, with any `headline` above the rest. All text is escaped."""
    images = []
    for caption, figure in plots:
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=130)
        wide = sum(figure.get_figwidth() > width_in for width_in in _WIDE_IN)
        images.append((caption, base64.b64encode(picture.getvalue()).decode(), wide))
    environment = Environment(loader=PackageLoader("hil.report", ""), autoescape=True)
    page = environment.get_template("page.html").render(
        title=title,
        source=source,
        headline=headline,
        tables=tables,
        images=sorted(images, key=lambda image: image[2]),
        notes=notes,
        record=json.dumps(record, indent=2, ensure_ascii=False, default=str),
    )
    write_whole(path, page.encode(errors="replace"))
    return path


def write_report(run: Run, path: Path | None = None) -> Path:
    """Draw a run's report, by default into its own folder."""
    record, notes = run.record, facts.notes(run.metrics)
    if unfinished := run.unfinished():
        notes.insert(0, unfinished)
    return write_page(
        path or run.report,
        f"{record['command']} {record['name']}",
        facts.source(run.metrics),
        facts.tables(run.metrics),
        itertools.chain(beams.figures(run), figures(run), position_figures(run)),
        notes,
        record,
        facts.surface_added(run.metrics),
    )
