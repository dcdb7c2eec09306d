"""A study's report. The terminal prints the same tables."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hil.common.errors import unknown
from hil.report.figures import label, new_figure
from hil.report.page import write_page
from hil.runs.writer import is_being_written
from hil.studies.file import Plot, described, shown
from hil.studies.folder import Study
from hil.studies.means import Mean

_MARKERS = "osD^vP"
_DASHES = ("-", "--", ":", "-.")
_MAX_LEGEND = 24
_MAX_TICKS = 10

_RUNNING = "This study is still running. These are its figures so far."
_KILLED = "This study's process was killed. To go on, sweep again with"
_UNCONVERGED = (
    "ran into training.epochs while the validation loss still fell. The plots ring their points. "
    "Raise that limit before you draw a conclusion from them."
)


def write_study_report(study: Study, path: Path | None = None) -> Path:
    """Draw a study's report, by default into its own folder."""
    record = {key: value for key, value in study.record.items() if key != "trials"}
    title = f"sweep {record['name']} ({record['scale']} scale)"
    return write_page(
        path or study.report,
        title,
        source(study),
        tables(study),
        plots(study),
        notes(study),
        record,
    )


def source(study: Study) -> str:
    """Where the numbers come from."""
    return "; ".join(study.summary()["provenance"]) or "no trial has finished"


def notes(study: Study) -> list[str]:
    """What a reader must know before quoting the figures."""
    found = [study.record["notes"]] if study.record["notes"] else []
    if study.record["status"] == "running":
        live = is_being_written(study.path)
        found.append(_RUNNING if live else f"{_KILLED} --out {study.path}")
    if missing := sum(row["status"] != "done" for row in study.rows):
        found.append(f"{missing} of {len(study.rows)} trials have no result, and are in no mean.")
    if cut := sum(_converged(row) is False for row in study.rows):
        found.append(f"{cut} of {len(study.rows)} trials {_UNCONVERGED}")
    for name in (name for name, start in study.starts.items() if _converged(start) is False):
        found.append(f"The start {name} ran into training.epochs before it converged.")
    known = {mean.figure for mean in study.means}
    for plot in _wanted(study) if known else ():
        for name in filter(None, (*plot.y, plot.against)):
            if not _figures(study, [name]):
                found.append(f"A plot asks for an {unknown('figure', name, known)}")
    for name in (name for plot in _wanted(study) for name in plot.levels if study.starts):
        if not any(name in start for start in study.starts.values()):
            found.append(f"A plot asks for the level {name!r}, which no start has")
    return found + study.notes


def tables(study: Study) -> dict[str, list[list[str]]]:
    """The means of the plotted figures and the failed trials, each under a row of headings."""
    axes = list(study.record["axes"])
    asked = [name for plot in _wanted(study) for name in plot.y or study.metrics]
    names = _figures(study, asked or study.metrics)
    converged = _convergence(study)
    rows = [[*axes, "seeds", *["converged"] * bool(converged), *names]]
    for means in _grouped([m for m in study.means if m.figure in names], axes).values():
        cells = {mean.figure: _with_interval(mean) for mean in means}
        point = [shown(means[0].point[axis]) for axis in axes]
        seeds = str(min(mean.seeds for mean in means))
        own = converged.get(shown(means[0].point))
        tally = [f"{sum(own)} of {len(own)}" if own else "not checked"] * bool(converged)
        rows.append([*point, seeds, *tally, *(cells.get(name, "") for name in names)])
    columns = [*axes, "seed", "error"]
    failed = [columns, *([shown(row[key]) for key in columns] for row in study.failed)]
    starts = [["start", "run", "figures"]]
    for name, start in study.starts.items():
        figures = [f for f in start if f.partition(".")[0] in study.metrics]
        listed = (f"{f} {_with_interval(Mean({}, f, 1, start[f], None))}" for f in figures)
        starts.append([name, start["run"], ", ".join(listed)])
    found = {
        "Means over seeds, with 95% intervals": rows,
        "Runs that the trials start from": starts,
        "Failed trials": failed,
    }
    return {heading: rows for heading, rows in found.items() if len(rows) > 1}


def plots(study: Study) -> Iterator[tuple[str, Figure]]:
    """Each plot, with its caption."""
    varied = [axis for axis, values in study.record["axes"].items() if len(values) > 1]
    places = {(shown(m.point), m.figure): m.value for m in study.means}
    unconverged = {point for point, trials in _convergence(study).items() if not all(trials)}
    for plot in _wanted(study):
        names, x = _figures(study, plot.y or study.metrics), plot.x.lower()
        values = study.record["axes"][x]
        by_line = [axis for axis in varied if axis not in (x, *plot.per)]
        panels = _grouped([mean for mean in study.means if mean.figure in names], plot.per)
        for panel, means in panels.items():
            caption = plot.title or f"{_quantity(names)} against {plot.against or x}"
            lines = _grouped(means, by_line)
            if len(lines) * len(names) > _MAX_LEGEND:
                caption += " (too many lines to name; split the plot with `per`)"
            levels = {
                f"{name}: {figure.replace('.', ', ')}": start[figure]
                for name, start in study.starts.items()
                for figure in plot.levels
                if figure in start
            }
            figure = _draw(plot, names, values, lines, places, levels, unconverged)
            yield ", ".join(filter(None, (caption, panel))), figure


def _converged(figures: Mapping[str, Any]) -> bool | None:
    """Whether every variant of a run converged, or None if no training had a patience."""
    flags = [value for name, value in figures.items() if name.startswith("converged.")]
    return all(flags) if flags else None


def _convergence(study: Study) -> dict[str, list[bool]]:
    """For each point, whether each of its trials converged. Those without a patience are absent."""
    found: dict[str, list[bool]] = {}
    for trial, row in zip(study.record["trials"], study.rows, strict=True):
        if (converged := _converged(row)) is not None:
            found.setdefault(shown(trial["point"]), []).append(converged)
    return found


def _wanted(study: Study) -> list[Plot]:
    """The study's plots, or else its metric against its longest axis."""
    axes = study.record["axes"]
    if study.record["plots"] or not axes:
        return [Plot(**plot) for plot in study.record["plots"]]
    return [Plot(x=max(axes, key=lambda axis: len(axes[axis])))]


def _figures(study: Study, asked: Sequence[str]) -> list[str]:
    """The figures of these names. `accuracy` stands for every `accuracy.NAME`."""
    known = dict.fromkeys(mean.figure for mean in study.means)
    found = (f for name in asked for f in known if f"{f}.".startswith(f"{name.lower()}."))
    return list(dict.fromkeys(found))


def _grouped(means: Sequence[Mean], axes: Sequence[str]) -> dict[str, list[Mean]]:
    groups: dict[str, list[Mean]] = {}
    for mean in means:
        groups.setdefault(described({axis: mean.point[axis] for axis in axes}), []).append(mean)
    return groups


def _quantity(names: Sequence[str]) -> str:
    stems = dict.fromkeys(name.partition(".")[0] for name in names)
    return names[0].replace(".", ", ") if len(names) == 1 else ", ".join(stems)


def _in_percent(name: str) -> bool:
    return name.partition(".")[0] == "accuracy"


def _with_interval(mean: Mean) -> str:
    if mean.value is None:
        return "not finite"
    style = "{:.2%}" if _in_percent(mean.figure) else "{:.4g}"
    reach = "" if mean.reach is None else f" ± {style.format(mean.reach)}"
    return style.format(mean.value) + reach


def _draw(
    plot: Plot,
    names: list[str],
    values: list[Any],
    lines: dict[str, list[Mean]],
    places: dict[tuple[str, str], float | None],
    levels: dict[str, float],
    unconverged: set[str],
) -> Figure:
    axis, count = plot.x.lower(), len(lines) * len(names)
    entries = count + len(levels)
    legend_rows = -(-entries // 2) if 1 < entries <= _MAX_LEGEND else 0
    figure, axes = new_figure(6.4, 3.7 + 0.2 * legend_rows)
    numeric = bool(plot.against) or all(type(value) in (int, float) for value in values)
    ticks, percent = list(map(shown, values)), all(map(_in_percent, names))

    def place(mean: Mean) -> float | None:
        if plot.against:
            return places.get((shown(mean.point), plot.against.lower()))
        return mean.point[axis] if numeric else ticks.index(shown(mean.point[axis]))

    for line, (words, means) in enumerate(lines.items()):
        for kind, name in enumerate(names):
            own = [mean for mean in means if mean.figure == name]
            points = [(place(m), m.value, m.reach, shown(m.point) in unconverged) for m in own]
            if not points:
                continue
            table = np.array(points, float) * [1, *[100 if percent else 1] * 2, 1]
            x, y, reach, cut = table[np.argsort(table[:, 0])].T
            if not numeric:
                x += 0.5 * ((line * len(names) + kind + 0.5) / count - 0.5)
            which = name.removeprefix(f"{_quantity(names)}.") if len(names) > 1 else ""
            axes.errorbar(
                x,
                y,
                np.nan_to_num(reach),
                color=f"C{line if len(lines) > 1 else kind}",
                marker=_MARKERS[(kind + line // 10) % len(_MARKERS)],
                linestyle=_DASHES[kind % len(_DASHES)] if numeric else "none",
                markersize=4,
                capsize=2,
                label=label(", ".join(filter(None, (words, which)))).strip(),
            )
            if cut.any():
                axes.scatter(x[cut > 0], y[cut > 0], 160, facecolors="none", edgecolors="red")
    for kind, (words, level) in enumerate(levels.items()):
        style = {"color": "0.3", "linewidth": 1, "linestyle": _DASHES[1 + kind % 3]}
        axes.axhline(level * (100 if percent else 1), label=label(words), **style)
    if not numeric:
        slant = {"rotation": 30, "ha": "right"} if sum(map(len, ticks)) > 50 else {}
        axes.set_xticks(range(len(ticks)), list(map(label, ticks)), **slant)
        axes.set_xlim(-0.5, len(ticks) - 0.5)
    drawn = axes.dataLim
    if plot.log_x and numeric and drawn.xmax > 0:
        axes.set_xscale("log")
        if not plot.against and len(values) <= _MAX_TICKS and min(values) > 0:
            axes.set_xticks(values, ticks)
            axes.set_xticks([], minor=True)
    if plot.log_y and drawn.ymax > 0:
        axes.set_yscale("log")
    elif percent:  # an interval over two seeds can reach far past what an accuracy can be
        axes.set_ylim(*np.clip(axes.get_ylim(), -2, 102))
    axes.set_xlabel(label(plot.x_label or plot.against or axis))
    axes.set_ylabel(label(plot.y_label or _quantity(names) + " (%)" * percent))
    axes.grid(alpha=0.25)
    if legend_rows:
        figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    return figure
