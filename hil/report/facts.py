"""A run's figures in words. The terminal and the report print the same tables."""

import json
from collections.abc import Sequence
from typing import Any

Rows = list[tuple[str, ...]]

_TWIN_FIGURES = {
    "nmse_db": "error on held-out patterns",
    "nmse_db_without_outliers": "the same without outliers",
    "rmse_db": "rms power error on held-out patterns",
    "mean_rmse_db": "the same for the mean power",
    "median_error_db": "median power error",
    "noise_floor_db": "noise floor",
    "gain_over_nominal_db": "gain over the nominal model",
}
_METRICS = {"power_db": "received power", "mse": "mean squared error"}
_CONTROLS = {
    "fixed_surface": "behind a fixed random surface with retrained ends",
    "scrambled": "under random surface codes",
}
_UNMEASURED = "What the surface added was not measured."


def source(metrics: dict[str, Any]) -> str:
    """Where the numbers come from."""
    provenance = metrics.get("provenance", {})
    text = f"{provenance.get('kind', 'unknown source')}: {provenance.get('name', '')}"
    if origin := provenance.get("source"):
        text += f", from {source({'provenance': origin})}"
    return text


def tables(metrics: dict[str, Any]) -> dict[str, Rows]:
    """Rows of a name and a value, by heading."""
    found = {
        "Result": _result(metrics),
        "Errors": _errors(metrics),
        **metrics.get("tables", {}),
        "Channels": _channels(metrics.get("channels")),
        "Twin": _twin(metrics.get("twin")),
        "How the file was read": _reading(metrics),
        "Bench": _bench(metrics),
    }
    return {heading: rows for heading, rows in found.items() if rows}


def notes(metrics: dict[str, Any]) -> list[str]:
    """What a reader must know before quoting the figures."""
    found = [*metrics.get("notes", ()), *metrics.get("twin", {}).get("notes", ())]
    if metrics.get("scored_on") == "validation":
        found.insert(0, "These figures are on validation data. The test set was not used.")
    for change in metrics.get("sounding", {}).get("room_changes", ()):
        how = "changed" if change["lasting"] else "changed for a while"
        found.append(
            f"The room {how} by {change['change_db']:.0f} dB, "
            f"{change['found_at_s']:.1f} s into the sounding. {change['probes_retaken']:,} probes "
            "were taken again."
        )
    drift = metrics.get("drift", {})
    if drift.get("stale"):
        found.append("The twin was stale during inference, and was not recalibrated.")
    for event in drift.get("recalibrations", ()):
        found.append(f"The bench drifted. The new twin and model are in {event['folder']}.")
        if before := ", ".join(event.get("tested_before", ())).replace("_", " "):
            found[-1] += f" These were measured before it, with the earlier model: {before}."
    if faint := metrics.get("link", {}).get("faint_readings"):
        found.append(f"{faint} readings were too faint to detect, so the power is an upper bound.")
    return found


def surface_added(metrics: dict[str, Any]) -> str | None:
    """What the surface added to an experiment's figure. Other runs have no such figure."""
    if added := metrics.get("surface_added"):
        return str(added["statement"])
    if "metric" in metrics:
        return "This run has no record of what the surface added. Run it again to have one."
    return None


def added_statement(added: dict[str, Any], metrics: dict[str, Any]) -> str:
    """A measured `surface_added` in words, with the two figures of `metrics` that it compares."""
    metric, control, change = metrics["metric"], added["against"], added["difference"]
    noun = _METRICS.get(metric, metric.removesuffix("_db").replace("_", " "))
    main, other = (_figure(metrics[metric][name], metrics) for name in ("over_the_air", control))
    both = f"{main} over the air, against {other} {_CONTROLS[control]}"
    scale, style, unit = 1, ".3g", ""
    if metric == "accuracy":
        scale, style, unit = 100, ".2f", " points"
    elif metric.endswith("_db"):
        style, unit = ".2f", " dB"
    if added["verdict"] == "within chance":
        low, high = (f"{scale * end:+{style}}" for end in added["interval"])
        return (
            f"The surface added nothing measurable. The {noun} was {both}, and the difference is "
            f"within chance (95% interval {low} to {high}{unit})."
        )
    size, least, most = (
        f"{scale * value:{style}}" for value in (abs(change), *sorted(map(abs, added["interval"])))
    )
    subject = "did harm. It " if added["verdict"] == "worse" else ""
    return (
        f"Training the surface {subject}{'raised' if change > 0 else 'lowered'} the {noun} by "
        f"{size}{unit} (95% interval {least} to {most}): {both}."
    )


def unmeasured_statement(control: str | None, asked: Sequence[str], in_use: bool) -> str:
    """Why a run with the controls `asked` lacks `control`, and how to get it."""
    if not in_use:
        return f"{_UNMEASURED} This run sends without the surface."
    if control is None:
        return f"{_UNMEASURED} This system has no control that would show it."
    if control in asked:
        return f"{_UNMEASURED} `metahil run` and `metahil infer` measure it in their test."
    setting = json.dumps([*asked, control], separators=(",", ":"))
    return f"{_UNMEASURED} To measure it, run again with --set 'experiment.controls={setting}'."


def _figure(value: float, metrics: dict[str, Any]) -> str:
    """A value of the run's metric, with its unit."""
    if metrics["metric"].endswith("_db"):
        return f"{value:.2f} {metrics.get('unit', 'dB')}"
    return f"{value:.2%}" if metrics["metric"] == "accuracy" else f"{value:.3g}"


def _result(metrics: dict[str, Any]) -> Rows:
    if "metric" not in metrics:
        return []
    metric = metrics["metric"]
    rows: Rows = []
    for name in sorted(metrics[metric], key=lambda name: name != "over_the_air"):
        figures = metrics[metric][name], *metrics["intervals"][name]
        value, low, high = (_figure(figure, metrics) for figure in figures)
        text = f"{value} ({low} to {high})"
        if name in metrics.get("errors", ()):
            text = _rate(metrics[metric][name], metrics["intervals"][name])
        if (explained := metrics.get("r2", {}).get(name)) is not None:
            text += f"; R² {explained:.3f}"
        rows.append((f"{metric.removesuffix('_db')}, {name}".replace("_", " "), text))
    rows.append((f"{metrics.get('scored_on', 'test')} samples", f"{metrics['test_samples']:,}"))
    if "received_snr_db" in metrics:
        rows.append(("received SNR", f"{metrics['received_snr_db']:.1f} dB"))
    if "thermal_snr_db" in metrics:
        rows.append(("SNR over thermal noise alone", f"{metrics['thermal_snr_db']:.1f} dB"))
    for key, value in metrics.get("model", {}).items():
        text = f"{value:.4g}" if isinstance(value, float) else str(value)
        if key.endswith("_db"):
            text += f" {metrics.get('unit', 'dB') if key.endswith('power_db') else 'dB'}"
        rows.append((key.removesuffix("_db").replace("_", " "), text))
    return rows + [(key.replace("_", " "), text) for key, text in metrics["operations"].items()]


def _rate(value: float, interval: list[float]) -> str:
    low, high = interval
    return f"{value:.3g} ({low:.3g} to {high:.3g})" if value else f"under {high:.2g} (no errors)"


def _errors(metrics: dict[str, Any]) -> Rows:
    return [
        (
            name.replace("_", " "),
            f"{count['symbol_errors']:,} of {count['symbols']:,} symbols; bit error rate "
            f"{_rate(count['ber'], count['ber_interval'])}; EVM {count['evm']:.1%}",
        )
        for name, count in sorted(
            metrics.get("errors", {}).items(), key=lambda item: item[0] != "over_the_air"
        )
    ]


def _reading(metrics: dict[str, Any]) -> Rows:
    provenance = metrics.get("provenance", {})
    rows: Rows = [*provenance.get("columns", {}).items()]
    rows += [("rows", note) for note in provenance.get("rows", ())]
    for key, value in provenance.get("assumed", {}).items():
        text = f"{value:.6g}" if isinstance(value, float) else str(value)
        if key == "pitch_m" and metrics.get("twin", {}).get("positions"):
            rows.append(("pitch", "not stated, so it was fitted"))
        else:
            rows.append((f"assumed {key}", text))
    return rows


def _channels(recorded: dict[str, Any] | None) -> Rows:
    if not recorded:
        return []
    return [
        ("channels", f"{recorded['count']:,}, from {recorded['probes']:,} probes each"),
        ("error on further patterns", f"{recorded['nmse_db']:.1f} dB"),
        ("file", recorded["file"]),
    ]


def _twin(twin: dict[str, Any] | None) -> Rows:
    if not twin:
        return []
    rows: Rows = [
        ("model", twin["model"]),
        ("probes", f"{twin['probes']:,} ({twin['held_out']} held out)"),
    ]
    rows += [
        (name, f"{twin[key]:.2f} dB")
        for key, name in _TWIN_FIGURES.items()
        if twin.get(key) is not None
    ]
    tried = ", ".join(f"{name} ({error:.1f} dB)" for name, error in twin["candidates"].items())
    rows.append(("models tried (validation error)", tried))
    if twin["outliers"]:
        rows.append(("outliers rejected", str(twin["outliers"])))
    rows += [
        (f"stuck cells in {name}", str(len(cells))) for name, cells in twin["stuck_cells"].items()
    ]
    for name, fitted in twin["geometry"].items():
        gaps = ", ".join(f"{gap_m * 1e3:.1f}" for gap_m in fitted["gaps_m"])
        shifts = ", ".join(
            f"({down * 1e3:.1f}, {along * 1e3:.1f})" for down, along in fitted["shifts_m"]
        )
        rows.append((f"gaps of {name}", f"{gaps} mm (nominal {fitted['nominal_gap_m'] * 1e3:.1f})"))
        rows.append((f"layer shifts of {name}", f"{shifts} mm"))
    return rows


def _bench(metrics: dict[str, Any]) -> Rows:
    bench, link = metrics.get("bench", {}), metrics.get("link", {})
    rows: Rows = []
    if "time_s" in bench:
        estimate = (
            f" (estimated {bench['estimated_time_s']:.0f} s)" if "estimated_time_s" in bench else ""
        )
        rows.append(("bench time", f"{bench['time_s']:.1f} s{estimate}"))
        rows.append(("surface writes", f"{bench['surface_writes']:,}"))
    if "stopped_at" in metrics.get("sounding", ()):
        rows.append(("sounding stopped at", f"the {metrics['sounding']['stopped_at']}"))
    for effort in metrics.get("training", ()):
        cost = f"{effort['surface_writes']:,} writes, {effort['bench_time_s']:.1f} s of bench time"
        rows.append((f"trainer: {effort['trainer']}", f"{effort['steps']:,} steps, {cost}"))
    for name, efforts in metrics.get("control_training", {}).items():
        if len(efforts) > 1:
            steps = " and ".join(f"{effort['steps']:,} ({effort['trainer']})" for effort in efforts)
            rows.append((f"steps of {name}".replace("_", " "), steps))
    if "coherence" in link:
        rows.append(("coherence", link["coherence"]))
    if "frames" in link:
        rows.append(("frames", ", ".join(f"{n:,} {name}" for name, n in link["frames"].items())))
    return rows
