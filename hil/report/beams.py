"""The plots of a scan and of a focus."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hil.report.figures import BLUE, GREY, ORANGE, label, new_figure
from hil.runs.folder import Run

_RANGE_DB = 35  # shown below the peak
_MOST_CURVES = 7
_MOST_MAPS = 6
_WIDE_IN = (6.6, 3.9)
_AXES = ("azimuth_deg", "elevation_deg")

Plots = Iterator[tuple[str, Figure]]


def figures(run: Run) -> Plots:
    """Each plot, with its caption. Other kinds of run have none."""
    level = f"level ({label(run.metrics.get('unit', 'dB'))})"
    if "scan" in run.details and "beams" in run.metrics:
        yield from _Scan(run.details["scan"], run["beams"], level).figures()
    if run.details.get("focus", {}).get("levels_db"):
        yield "Level against reading", _search(run.details["focus"], level)
    for name, codes in run.details.get("pattern", {}).items():
        yield f"The pattern left on {name}, seen from the front", _pattern(np.array(codes))


class _Scan:
    """Levels `[angles of each axis..., beams]`, with NaN where there is no reading."""

    def __init__(self, stored: dict[str, Any], beams: list[dict[str, Any]], level: str) -> None:
        self._axes, self._beams, self._level = stored["axes"], beams, level
        self._levels_db = np.array(stored["levels_db"], float)
        top_db = np.nanmax(self._levels_db)
        self._limits_db = max(top_db - _RANGE_DB, np.nanmin(self._levels_db) - 0.5), top_db
        self._best = int(np.nanargmax(self._levels_db) % len(beams))
        self._aims_deg = {
            axis: np.array([beam.get(axis, np.nan) for beam in beams], float) for axis in _AXES
        }
        # Beams are placed by their direction if one angle tells them apart, or else by number.
        self._steered = next((a for a in _AXES if _distinct(self._aims_deg[a])), None)
        self._places = self._aims_deg[self._steered] if self._steered else np.arange(len(beams))
        self._beam_label = (
            f"steered {self._steered.removesuffix('_deg')} (degrees)"
            if self._steered
            else "pattern, counted from 0"
        )

    def figures(self) -> Plots:
        if not self._axes:
            yield "Level of each pattern", self._by_pattern()
            if not self._steered and all(np.ptp(aims) > 0 for aims in self._aims_deg.values()):
                yield "Level of each beam, by its direction", self._by_direction()
            return
        levels_db, axis, through = self._levels_db, self._axes[-1], ""
        if len(self._axes) > 1:
            yield "Level over two axes, for some of the beams", self._maps()
            # The other plots are cuts through the strongest reading, along the longest axis.
            along = int(np.argmax(levels_db.shape[:-1]))
            peak = np.unravel_index(np.nanargmax(levels_db), levels_db.shape)[:-1]
            fixed = [(n, index) for n, index in enumerate(peak) if n != along]
            through = "".join(
                f", at {self._axes[n]['label']} {self._axes[n]['angles_deg'][index]:g}°"
                for n, index in fixed
            )
            cut = tuple(slice(None) if n == along else index for n, index in enumerate(peak))
            levels_db, axis = levels_db[cut], self._axes[along]
        order = np.argsort(axis["angles_deg"])
        angles_deg, levels_db = np.array(axis["angles_deg"])[order], levels_db[order]
        yield f"Power against angle{through}", self._curves(axis, angles_deg, levels_db)
        if len(self._beams) > 1:
            yield f"Beam against angle{through}", self._beam_map(axis, angles_deg, levels_db)

    def _some_beams(self, most: int) -> list[int]:
        """Evenly spread ones, of which the nearest to the best gives way to it."""
        order = np.argsort(self._places)
        ranks = np.linspace(0, len(order) - 1, min(most, len(order))).round().astype(int)
        best_rank = order.tolist().index(self._best)
        ranks[np.abs(ranks - best_rank).argmin()] = best_rank
        return order[ranks].tolist()

    def _name(self, index: int) -> str:
        beam = self._beams[index]
        if self._steered:
            return f"{self._places[index]:g}°"
        if all(axis in beam for axis in _AXES):
            return ", ".join(f"{beam[axis]:g}°" for axis in _AXES)
        return label(str(beam.get("name") or f"ID {beam['id']}")[:24])

    def _by_pattern(self) -> Figure:
        figure, axes = new_figure(*_WIDE_IN)
        order = np.argsort(self._places)
        style = ".-" if self._steered else "."
        axes.plot(self._places[order], self._levels_db[order], style, color=BLUE)
        best = self._places[self._best], self._levels_db[self._best]
        axes.plot(*best, "o", color=ORANGE, label=f"best: {self._name(self._best)}")
        axes.set(xlabel=self._beam_label, ylabel=self._level)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, fontsize=8)
        return figure

    def _by_direction(self) -> Figure:
        figure, axes = new_figure(*_WIDE_IN)
        aims_deg = np.array(list(self._aims_deg.values()))
        (across, columns), (up, rows) = (np.unique(a, return_inverse=True) for a in aims_deg)
        if len(across) * len(up) <= 2 * len(self._beams):
            grid_db = np.full((len(up), len(across)), np.nan)
            grid_db[rows, columns] = self._levels_db
            image = self._mesh(axes, across, up, grid_db)
        else:
            image = axes.scatter(*aims_deg, c=self._levels_db, clim=self._limits_db)
        axes.set(xlabel="steered azimuth (degrees)", ylabel="steered elevation (degrees)")
        figure.colorbar(image, label=self._level)
        return figure

    def _curves(self, axis: dict[str, Any], angles_deg: np.ndarray, cut_db: np.ndarray) -> Figure:
        figure, axes = new_figure(*_WIDE_IN)
        for index in self._some_beams(_MOST_CURVES):
            axes.plot(angles_deg, cut_db[:, index], linewidth=1.3, label=self._name(index))
        if len(self._beams) > _MOST_CURVES:
            envelope_db = np.fmax.reduce(cut_db, axis=1)
            axes.plot(angles_deg, envelope_db, "--", color=GREY, linewidth=1, label="best of all")
        low_db, top_db = self._limits_db
        axes.set(xlabel=f"{axis['label']} (degrees)", ylabel=self._level, ylim=(low_db, top_db + 2))
        axes.grid(alpha=0.25)
        figure.legend(loc="outside right upper", frameon=False, fontsize=8, title="beam")
        return figure

    def _beam_map(self, axis: dict[str, Any], angles_deg: np.ndarray, cut_db: np.ndarray) -> Figure:
        figure, axes = new_figure(*_WIDE_IN)
        image = self._mesh(axes, angles_deg, self._places, cut_db.T)
        heard = ~np.isnan(cut_db).all(axis=0)
        peaks_deg = angles_deg[np.nanargmax(cut_db[:, heard], axis=0)]
        axes.plot(peaks_deg, self._places[heard], ".", color="red", markersize=3)
        axes.set(xlabel=f"{axis['label']} (degrees)", ylabel=self._beam_label)
        axes.set_title("dots mark each beam's peak", size=9)
        figure.colorbar(image, label=self._level)
        return figure

    def _maps(self) -> Figure:
        """Each beam over the two longest axes, at its strongest over any others."""
        shape = self._levels_db.shape[:-1]
        two = sorted(np.argsort(shape)[-2:].tolist())
        others = tuple(n for n in range(len(shape)) if n not in two)
        levels_db = np.fmax.reduce(self._levels_db, axis=others)
        up, across = (self._axes[n] for n in two)
        if (up["axis"], across["axis"]) == _AXES:
            up, across, levels_db = across, up, levels_db.swapaxes(0, 1)
        shown = self._some_beams(_MOST_MAPS)
        columns = min(len(shown), 3)
        grid = {"nrows": -(-len(shown) // columns), "ncols": columns, "squeeze": False}
        figure, panels = new_figure(*_WIDE_IN, sharex=True, sharey=True, **grid)
        for axes, index in zip(panels.flat, shown, strict=False):
            image = self._mesh(axes, across["angles_deg"], up["angles_deg"], levels_db[..., index])
            axes.set_title(f"beam {self._name(index)}", size=9)
        for axes in panels.flat[len(shown) :]:
            axes.set_axis_off()
        figure.supxlabel(f"{across['label']} (degrees)", size=10)
        figure.supylabel(f"{up['label']} (degrees)", size=10)
        figure.colorbar(image, ax=panels, label=self._level)
        return figure

    def _mesh(self, axes: Any, across: Any, up: Any, levels_db: np.ndarray) -> Any:
        """Draw levels `[up, across]`, whose coordinates may be in any order."""
        ordered_db = levels_db[np.ix_(np.argsort(up), np.argsort(across))]
        low_db, top_db = self._limits_db
        return axes.pcolormesh(np.sort(across), np.sort(up), ordered_db, vmin=low_db, vmax=top_db)


def _distinct(angles_deg: np.ndarray) -> bool:
    return bool(np.isfinite(angles_deg).all()) and len(np.unique(angles_deg)) == len(angles_deg)


def _search(stored: dict[str, Any], level: str) -> Figure:
    figure, axes = new_figure(*_WIDE_IN)
    levels_db = np.array(stored["levels_db"], float)
    numbers, checks = np.arange(len(levels_db)) + 1, stored.get("checks_from", len(levels_db))
    axes.plot(numbers[:checks], levels_db[:checks], ".", color=GREY, markersize=3, label="reading")
    strongest_db = np.maximum.accumulate(levels_db[:checks])
    axes.plot(numbers[:checks], strongest_db, color=BLUE, label="strongest so far")
    if checks < len(levels_db):
        axes.plot(numbers[checks:], levels_db[checks:], "o", color=ORANGE, label="final check")
    axes.set(xlabel="reading", ylabel=level)
    axes.set_ylim(bottom=max(levels_db.min(), levels_db.max() - 60) - 1)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, fontsize=8)
    return figure


def _pattern(codes: np.ndarray) -> Figure:
    """`codes` `[layers, rows, cols]`, with the layers side by side."""
    figure, panels = new_figure(*_WIDE_IN, ncols=len(codes), squeeze=False, sharey=True)
    top = max(int(codes.max()), 1)
    for layer, axes in enumerate(panels.flat):
        image = axes.imshow(codes[layer], cmap="cividis", vmin=0, vmax=top)
        axes.set(xlabel="column", ylabel="row" * (layer == 0))
        axes.set_title(f"layer {layer}" * (len(codes) > 1), size=9)
        axes.locator_params(integer=True)
    ticks = range(top + 1) if top < 8 else None
    figure.colorbar(image, ax=panels, label="code", ticks=ticks, shrink=0.8)
    return figure
