"""The plots of a twin over positions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hil.report.figures import BLUE, GREY, ORANGE, new_figure
from hil.runs.folder import Run

_COLUMNS = 5
_RANGE_DB = 45.0


def position_figures(run: Run) -> Iterator[tuple[str, Figure]]:
    """Each plot, with its caption. A run with no such twin has none."""
    if not (beams := run.details.get("twin", {}).get("beams")):
        return
    if (twin := run.metrics["twin"])["usable"]:
        caption = "The fitted geometry from above, with the surface at broadside"
        yield caption, _plan(twin["positions"])
    if beams["maps"]:
        yield "Held-out patterns over both angles", _maps(beams["maps"])
    yield (
        "Beam patterns, numbered as they first appear: dots are measured, and lines are the twin. "
        "Orange ones were held out of the fit.",
        _cuts(beams),
    )


def _cuts(beams: dict[str, Any]) -> Figure:
    cuts = beams["cuts"]
    rows = -(-len(cuts) // _COLUMNS)
    figure, grid = new_figure(
        12, 1.7 * rows + 0.5, nrows=rows, ncols=_COLUMNS, squeeze=False, sharex=True, sharey=True
    )
    for axes, cut in zip(grid.flat, cuts, strict=False):
        axes.plot(*cut["twin"], color=ORANGE if cut["held_out"] else BLUE, linewidth=1.2)
        axes.plot(*cut["measured"], ".", color="black", markersize=2.5)
        where = "" if cut["across_deg"] is None else f", {beams['across']} {cut['across_deg']:g}°"
        title = f"{cut['pattern']}{where}" + ", held out" * cut["held_out"]
        axes.set_title(title, size=9, color=ORANGE if cut["held_out"] else "black")
        axes.grid(alpha=0.25)
    for index in range(len(cuts), grid.size):
        grid.flat[index].set_axis_off()
        grid.flat[index - _COLUMNS].tick_params(labelbottom=True)
    levels_db = np.concatenate([cut["measured"][1] for cut in cuts])
    grid[0, 0].set_ylim(max(levels_db.min(), levels_db.max() - _RANGE_DB) - 2, levels_db.max() + 2)
    figure.supxlabel(f"{beams['along']} in the log (degrees)", size=10)
    figure.supylabel("level (dB)", size=10)
    return figure


def _maps(maps: list[dict[str, Any]]) -> Figure:
    figure, grid = new_figure(
        7.5, 1.3 * len(maps) + 1, nrows=len(maps), ncols=2, squeeze=False, sharex=True, sharey=True
    )
    measured_db = np.concatenate([one["points"][2] for one in maps])
    low, high = np.quantile(measured_db, [0.02, 1.0])
    for pair, one in zip(grid, maps, strict=True):
        azimuths, elevations, *levels = one["points"]
        (x, col), (y, row) = (np.unique(at, return_inverse=True) for at in (azimuths, elevations))
        for axes, name, level_db in zip(pair, ("measured", "twin"), levels, strict=True):
            picture = np.full((len(y), len(x)), np.nan)
            picture[row, col] = level_db
            image = axes.pcolormesh(x, y, picture, shading="nearest", vmin=low, vmax=high)
            axes.set_title(f"{one['pattern']}, {name}", size=9)
    figure.colorbar(image, ax=grid, label="level (dB)", shrink=0.85)
    figure.supxlabel("azimuth in the log (degrees)", size=10)
    figure.supylabel("elevation (degrees)", size=10)
    return figure


def _plan(facts: dict[str, Any]) -> Figure:
    figure, axes = new_figure()
    fitted = facts["geometry"]
    half_m = fitted["width_m"] / 2
    axes.plot([-half_m, half_m], [0, 0], color="black", linewidth=4, label="surface")
    swept = np.zeros(1)
    if "azimuth_deg" in fitted["zero_deg"]:
        low, high = facts["range_deg"]["azimuth_deg"]
        logged = np.linspace(low, high, 90)
        swept = fitted["sign"]["azimuth_deg"] * (logged - fitted["zero_deg"]["azimuth_deg"])

    def point(distance_m: float, azimuth_deg: Any) -> tuple[Any, Any]:
        angle = np.deg2rad(azimuth_deg)
        return distance_m * np.sin(angle), -distance_m * np.cos(angle)

    for (name, place), colour in zip(fitted["antennas"].items(), (BLUE, ORANGE), strict=True):
        if "azimuth_deg" in place:
            x_m, y_m = point(place["distance_m"], place["azimuth_deg"])
            axes.plot([0, x_m], [0, y_m], ":", color=colour)
            axes.plot(x_m, y_m, "o", color=colour, label=name)
        else:
            path = point(place["distance_m"], swept)
            axes.plot(*path, ".-", markersize=3, color=colour, label=f"{name}'s path")
    if facts["moving"] == "surface" and len(swept) > 1:
        reach_m = min(place["distance_m"] for place in fitted["antennas"].values()) / 3
        axes.plot(*point(reach_m, swept), color=GREY, label="sweep of its normal")
    axes.set(xlabel="along the surface (m)", ylabel="along its normal (m)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.grid(alpha=0.25)
    figure.legend(frameon=False, fontsize=8, loc="outside upper center", ncols=2)
    return figure
