"""What a MINN's report says of its channel knowledge, its power and its costs."""

import math
from collections.abc import Mapping
from typing import Any

from hil.channels.knowledge import Knowledge
from hil.common.layout import Layout
from hil.report.exhibits import Chart, Findings, Line
from hil.sounding.cascade import CHECKS
from hil.systems.minn.costs import cost_of
from hil.systems.minn.edge import EdgeSystem
from hil.systems.minn.power import LearnedPower
from hil.systems.minn.rivals import RIVALS
from hil.systems.minn.settings import MinnSettings
from hil.training.system import System


def operations(settings: MinnSettings) -> tuple[str, str]:
    """What happens in the air, and what in software."""
    path = "direct path" if settings.surface == "none" else "channel that the surfaces set"
    parts = [
        "the encoder, the decoder",
        *["the surfaces' controller"] * (settings.surface == "controller"),
        *["the channel's estimate"] * (settings.informed and settings.knowledge == "estimated"),
        *["the power control"] * (settings.power_control in ("penalised", "limited")),
        "and one fixed gain for each port and tone",
    ]
    return f"the product of each encoded sample with the {path}", ", ".join(parts)


def of_knowledge(knowledge: Knowledge | None, on_a_bench: bool) -> Findings:
    if knowledge is None:
        return Findings()
    if knowledge.kind != "estimated":
        exact = {"links": "the links, exactly", "free": "the cascade, exactly"}[knowledge.kind]
        rows = [("known", "the twin's cascade" if on_a_bench else exact), ("probes", "none")]
        return Findings({"knowledge": {"probes": 0}}, {"Channel knowledge": rows})
    spent, checks = knowledge.spent, CHECKS * (len(knowledge.sizes) > 1)
    figures: dict[str, float] = {"probes": knowledge.probes, "estimates": spent.estimates}
    rows = [
        ("known", "the cascade, as estimated" if checks else "the direct path, as estimated"),
        (
            "probes for each estimate",
            f"{knowledge.probes:,}" + f", and {checks} to check it" * bool(checks),
        ),
        ("estimates in the test", f"{spent.estimates:,}"),
    ]
    if spent.nmse_db is not None:
        figures["nmse_db"] = spent.nmse_db
        rows.append(("error on further patterns", f"{spent.nmse_db:.1f} dB"))
    if on_a_bench:
        figures["bench_time_s"] = spent.bench_time_s
        rows.append(("bench time of the probes", f"{spent.bench_time_s:.2f} s"))
    return Findings({"knowledge": figures}, {"Channel knowledge": rows})


def of_power(
    power: LearnedPower | None, settings: MinnSettings, layout: Layout, others: Mapping[str, System]
) -> Findings:
    """Under a penalty, each of the `others` finds a power of its own."""
    if power is None:
        return Findings({"power": {"mean_db": settings.power_db}})
    figures: dict[str, Any] = {}
    rows, charts, notes = [], [], []
    if power.mean_db is not None:
        figures["mean_db"] = power.mean_db
        rows.append(("mean in the test", f"{power.mean_db:.2f} dB from the full level"))
    if power.gamma is not None:
        figures["gamma"] = power.gamma
        rows.append(("gamma, " + ("given" if power.penalised else "found"), f"{power.gamma:.3g}"))
    for name, other in others.items():
        own = getattr(other, "power", None)
        if (mean_db := own.mean_db if own else settings.power_db) is not None:
            figures.setdefault("compared_db", {})[name] = mean_db
            rows.append((f"mean of {name.replace('_', ' ')}", f"{mean_db:.2f} dB"))
    if power.sent:
        origin_m = next(iter(layout.surfaces.values())).position_m
        distances_m = [math.dist(place_m, origin_m) for *place_m, _ in power.sent]
        levels_db = [10 * math.log10(max(sent[3], 1e-30)) for sent in power.sent]
        line = Line("power", distances_m, levels_db, style="points")
        axes = "receiver's distance from the surface (m)", "power (dB from the full level)"
        charts.append(Chart("The power that was sent", *axes, [line]))
    else:
        notes.append(
            "The receiver has no changing position here, so only the mean power is learned."
        )
    return Findings({"power": figures}, {"Transmit power": rows}, charts, notes)


def of_stillness(settings: MinnSettings, on_a_bench: bool) -> Findings:
    if not (on_a_bench and settings.informed) or settings.room_change:
        return Findings()
    note = (
        "The twin that this was trained on holds still, so the channel knowledge had nothing to "
        "tell. For networks that follow a changing room by it, set model.room_change."
    )
    return Findings(notes=[note])


def of_absence(settings: MinnSettings, on_a_bench: bool) -> Findings:
    if not on_a_bench or (settings.surface != "none" and "no_surface" not in settings.baselines):
        return Findings()
    note = (
        "A bench cannot remove its surface. Without a surface here means two passes at half power "
        "under opposite patterns, which leave the direct path and what the cells' errors scatter."
    )
    return Findings(notes=[note])


def of_costs(main: EdgeSystem, systems: Mapping[str, System]) -> Findings:
    if not main.settings.costs:
        return Findings()
    senders = {"minn": main} | {name: systems[name] for name in RIVALS if name in systems}
    figures, rows = {}, [("strategy", "multiply-adds", "time", "energy")]
    for name, system in senders.items():
        assert isinstance(system, EdgeSystem)
        cost = cost_of(system, main.settings.processor_w)
        figures[name] = cost.figures()
        energy = "no counter; give model.processor_w for an estimate"
        if cost.energy_j is not None:
            how = "measured: the whole processor, with all else that it ran"
            how = how if cost.counted else f"an estimate at {main.settings.processor_w:g} W"
            energy = f"{cost.energy_j * 1e3:.3g} mJ ({how})"
        time = f"{cost.time_s * 1e6:.3g} µs"
        rows.append((name.replace("_", " "), f"{cost.multiply_adds:,}", time, energy))
    return Findings({"costs": figures}, {"The transmitter's cost for each sample": rows})
