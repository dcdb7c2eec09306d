"""What training the surface added to a run's figure, by the control that shows it."""

from collections.abc import Sequence

from hil.common import intervals
from hil.report import facts
from hil.runs.folder import Run
from hil.training.system import MAIN, System
from hil.training.tally import Comparable, Tally


def control_for(system: System, asked: Sequence[str]) -> str | None:
    """The control that shows what the surface added, given the controls that are `asked` for.

    Digital ends fail under `scrambled` even where any fixed surface would serve them, so they
    need `fixed_surface`.
    """
    if not system.surfaces.in_use:
        return None
    has_ends = len(list(system.parameters())) > len(list(system.surfaces.parameters()))
    if "fixed_surface" in system.controls and (has_ends or "fixed_surface" in asked):
        return "fixed_surface"
    return "scrambled" if "scrambled" in system.controls else None


def note_unmeasured(run: Run, system: System, asked: Sequence[str]) -> None:
    """Record that it has not been measured, and how to measure it, unless it has been."""
    control = control_for(system, asked)
    statement = facts.unmeasured_statement(control, asked, system.surfaces.in_use)
    added = {"against": control, "verdict": "not measured", "statement": statement}
    run.metrics.setdefault("surface_added", added)


def note_measured(run: Run, name: str, main: Tally, control: Tally, draws: int) -> None:
    """Set the `main` score against that of the control `name`. The run holds both intervals."""
    correlation, higher_is_better = 0.0, None
    if isinstance(main, Comparable) and isinstance(control, Comparable):
        correlation = intervals.paired_correlation(main.by_sample(), control.by_sample(draws))
        higher_is_better = main.higher_is_better
    own = run.metrics["intervals"]
    low, high = intervals.difference(main.value, own[MAIN], control.value, own[name], correlation)
    if not (low > 0 or high < 0):
        verdict = "within chance"
    elif higher_is_better is None:
        verdict = "different"
    else:
        verdict = "better" if (low > 0) == higher_is_better else "worse"
    added = {
        "against": name,
        "verdict": verdict,
        "difference": main.value - control.value,
        "interval": [low, high],
    }
    run.metrics["surface_added"] = added | {"statement": facts.added_statement(added, run.metrics)}
