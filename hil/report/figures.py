"""The plots of a run's report. Each is drawn only if the run has its data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hil.report.exhibits import Chart
from hil.runs.folder import Run

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#8a929c"
_MAX_PANELS = 12
_STYLES = {"line": "-", "dashed": "--", "points": "o", "both": "o-"}


def new_figure(width_in: float = 4.6, height_in: float = 3.3, **grid: Any) -> tuple[Figure, Any]:
    """A figure that needs no display, and its axes."""
    figure = Figure((width_in, height_in), layout="constrained")
    return figure, figure.subplots(**grid)


def label(name: str) -> str:
    """A key as words, safe to draw: matplotlib reads text between dollar signs as mathematics."""
    return name.replace("_", " ").replace("$", r"\$")


def figures(run: Run) -> Iterator[tuple[str, Figure]]:
    """Each plot, with its caption."""
    metrics, details = run.metrics, run.details
    twin = details.get("twin", {})
    if metrics.get("metric") == "accuracy":
        yield "Accuracy, with 95% intervals", _bars(metrics)
    if "errors" in metrics:
        yield "Symbol error rate, with 95% intervals; a triangle is an upper bound", _rates(metrics)
    for stored in details.get("charts", ()):
        yield stored["caption"], drawn(Chart.of(stored))
    if "confusion" in details:
        yield "Decisions over the air", _confusion(details)
    if any(details.get("loss", {}).values()):
        yield "Training loss", _losses(details["loss"])
    if "held_out" in twin:
        yield "Twin against measurement, on held-out patterns", _agreement(twin["held_out"])
    if len(metrics.get("twin", {}).get("curve", ())) > 1:
        yield (
            "Twin error against probes (one tone, validation patterns)",
            _curve(metrics["twin"]),
        )
    for name, states in details.get("phases_deg", {}).items():
        yield f"Phases on {name}" + " (first states)" * (len(states) > 1), _phases(np.array(states))
    for name, power_db in twin.get("influence_db", {}).items():
        stuck = metrics["twin"]["stuck_cells"].get(name, [])
        yield (
            f"Influence of each cell of {name}; crosses mark stuck cells",
            _influence(power_db, stuck),
        )
    if "streams" in details:
        yield "Equalised symbols, coloured by the one sent", _streams(details["streams"])
    elif "received" in details:
        yield "Received symbols on the middle tone", _constellations(details["received"])


def drawn(chart: Chart) -> Figure:
    """A system's own plot."""
    figure, axes = new_figure()
    for line in chart.lines:
        y = np.array(line.y, float)
        reach = None if line.low is None else np.abs(np.array([line.low, line.high], float) - y)
        axes.errorbar(
            line.x, y, reach, fmt=_STYLES[line.style], markersize=4, label=label(line.name)
        )
    axes.set(xlabel=label(chart.x_label), ylabel=label(chart.y_label))
    if chart.log_y and axes.dataLim.ymax > 0:
        axes.set_yscale("log")
    axes.grid(alpha=0.25)
    if len(chart.lines) > 1:
        axes.legend(frameon=False, fontsize=8)
    return figure


def _bars(metrics: dict[str, Any]) -> Figure:
    figure, axes = new_figure()
    names = ordered(metrics["accuracy"])[::-1]
    values = np.array([metrics["accuracy"][name] for name in names]) * 100
    spans = np.abs(np.array([metrics["intervals"][name] for name in names]).T * 100 - values)
    colours = [BLUE if name == "over_the_air" else GREY for name in names]
    bars = axes.barh([label(name) for name in names], values, xerr=spans, color=colours, height=0.6)
    axes.bar_label(bars, [f"{value:.1f}" for value in values], padding=4)
    axes.set(xlabel="accuracy (%)", xlim=(0, 115), xticks=range(0, 101, 25))
    return figure


def _rates(metrics: dict[str, Any]) -> Figure:
    figure, axes = new_figure()
    names = ordered(metrics["errors"])[::-1]
    for row, name in enumerate(names):
        rate, (low, high) = metrics[metrics["metric"]][name], metrics["intervals"][name]
        colour = BLUE if name == "over_the_air" else GREY
        axes.plot([low or high, high], [row, row], color=colour)
        axes.plot(rate or high, row, "o" if rate else "<", color=colour)
    axes.set_yticks(range(len(names)), list(map(label, names)))
    axes.set(xlabel="symbol error rate", xscale="log", xlim=(None, 1.5))
    axes.grid(alpha=0.25)
    return figure


def ordered(scores: dict[str, float]) -> list[str]:
    """The names of a run's figures, the one over the air first."""
    return sorted(scores, key=lambda name: name != "over_the_air")


def _confusion(details: dict[str, Any]) -> Figure:
    figure, axes = new_figure()
    counts, names = np.array(details["confusion"]), [label(name) for name in details["classes"]]
    axes.imshow(np.sqrt(counts), cmap="Blues", aspect="auto")
    if len(names) <= 20:
        for row, col in np.argwhere(counts):
            colour = "white" if counts[row, col] > counts.max() / 3 else "black"
            axes.text(col, row, counts[row, col], ha="center", va="center", color=colour, size=7)
        axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 2 else 0)
        axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="decided", ylabel="true")
    return figure


def _losses(curves: dict[str, list[float]]) -> Figure:
    figure, axes = new_figure()
    for name, loss in curves.items():
        if loss:
            axes.plot(np.linspace(0, 100, len(loss)), loss, label=label(name), linewidth=1.2)
    positive = all(value > 0 for loss in curves.values() for value in loss)
    axes.set(xlabel="steps (%)", ylabel="loss", yscale="log" if positive else "linear")
    axes.legend(frameon=False, fontsize=8)
    return figure


def _agreement(held_out: dict[str, Any]) -> Figure:
    figure, axes = new_figure()
    middle = float(np.mean(held_out["measured"]))
    axes.axline((middle, middle), slope=1, color=GREY, linewidth=0.8)
    axes.plot(held_out["measured"], held_out["predicted"], ".", color=BLUE, markersize=3, alpha=0.5)
    axes.set(xlabel=f"measured {held_out['quantity']}", ylabel="twin")
    return figure


def _curve(twin: dict[str, Any]) -> Figure:
    figure, axes = new_figure()
    axes.plot(*np.array(twin["curve"]).T, "o-", color=BLUE, label="twin")
    for key, name, colour in (
        ("nominal_nmse_db", "nominal model", ORANGE),
        ("noise_floor_db", "noise floor", GREY),
    ):
        if twin[key] is not None:
            axes.axhline(twin[key], color=colour, linestyle="--", label=name)
    axes.set(xlabel="probes", ylabel="error (dB)", xlim=(0, None))
    axes.legend(frameon=False, fontsize=8)
    return figure


def _maps(maps: np.ndarray, titles: list[str], unit: str, **style: Any) -> tuple[Figure, Any]:
    maps = maps[:_MAX_PANELS]
    columns = min(len(maps), 4)
    rows = -(-len(maps) // columns)
    figure, grid = new_figure(
        max(4.6, 2.3 * columns + 1),
        2.4 * rows + 0.9 * (len(maps) == 1),
        nrows=rows,
        ncols=columns,
        squeeze=False,
    )
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, cells, title in zip(grid.flat, maps, titles, strict=False):
        image = axes.imshow(cells, **style)
        axes.set_title(title, size=9)
    figure.colorbar(image, ax=grid, label=unit, shrink=0.85)
    return figure, grid.flat


def _phases(states: np.ndarray) -> Figure:
    count, layers = states.shape[:2]
    titles = [
        " ".join([f"state {state}"] * (count > 1) + [f"layer {layer}"] * (layers > 1))
        for state, layer in np.ndindex(count, layers)
    ]
    maps = states.reshape(-1, *states.shape[2:]) % 360
    return _maps(maps, titles, "degrees", cmap="twilight", vmin=0, vmax=360)[0]


def _influence(power_db: list[Any], stuck: list[list[int]]) -> Figure:
    titles = [f"layer {layer}" * (len(power_db) > 1) for layer in range(len(power_db))]
    figure, panels = _maps(np.array(power_db), titles, "dB from the mean", vmin=-20, vmax=8)
    for layer, row, col in stuck:
        if layer < _MAX_PANELS:
            panels[layer].plot(col, row, "x", color="white", markersize=6)
    return figure


def _streams(streams: dict[str, Any]) -> Figure:
    figure = _constellations({"points": streams["points"]})
    figure.set_figheight(3.2)
    for index, axes in enumerate(figure.axes):
        axes.collections[0].set(array=np.array(streams["labels"][index]) % 9, cmap="Set1")
        axes.collections[0].set(facecolor=None, edgecolor="none", clim=(0, 9))
        axes.plot(*np.array(streams["ideal"]).T, "k+", markersize=5)
        axes.set(xlim=(-1.8, 1.8), ylim=(-1.8, 1.8))
        axes.set_title(f"stream {index}", size=9)
    return figure


def _constellations(received: dict[str, Any]) -> Figure:
    ports = np.array(received["points"])
    size = (max(4.6, 2.5 * len(ports)), 2.7 if len(ports) > 1 else 3.3)
    figure, grid = new_figure(*size, ncols=len(ports), squeeze=False, sharex=True, sharey=True)
    colours = (
        {"c": received["labels"], "cmap": "tab10"} if "labels" in received else {"color": BLUE}
    )
    for port, (axes, points) in enumerate(zip(grid.flat, ports, strict=True)):
        axes.scatter(*points.T, s=5, **colours)
        axes.set(xlabel="I", ylabel="Q" * (port == 0), aspect="equal")
        axes.set_title(f"rx {port}" + ", by class" * ("labels" in received), size=9)
    return figure
