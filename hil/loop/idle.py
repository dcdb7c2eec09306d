"""Settings that cannot act in a run. Asking for one is an error, since it would change nothing.

A file may hold them, because it serves other runs too: with another trainer, or on a bench.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hil.common.errors import InputError
from hil.data.sets import DataSettings, Task
from hil.loop.experiment import Experiment
from hil.training.capabilities import HasIdleRules
from hil.training.system import System

_DRIFT = ("inference.check_every_s", "inference.stale_db", "inference.max_recalibrations")


def idle_settings(
    experiment: Experiment, task: Task, *, on_fading: bool, has_twin: bool, has_bench: bool
) -> dict[str, str]:
    """Why each such key, or whole table, cannot act. `has_bench` is for one given by the caller."""
    file, idle = experiment.file, {"emulation": "only `metahil emulate` reads it"}
    training, data = file.training, file.data
    if on_fading:
        idle |= dict.fromkeys(("calibration", *_DRIFT), "this run is on a fading model")
    else:
        idle["fading"] = "this run is for a bench, not a fading model"
    if has_twin:
        idle["calibration"] = "this run starts from a stored twin"
    if has_bench:
        idle["experiment.bench"] = "--bench names the bench"
    if training.trainer == "twin":
        idle |= dict.fromkeys(
            ("training.bench_steps", "training.surfaces_only"),
            "the twin trainer takes no steps on the bench",
        )
    if not training.patience:
        idle["training.tolerance"] = "only a training with training.patience uses it"
    elif not training.epochs:
        idle["training.patience"] = "training.epochs is 0"
    if training.trainer != "spsa":
        idle["training.perturbation"] = "only the spsa trainer uses it"
    if training.polish_sweeps and on_fading and file.fading and file.fading.continuous:
        idle["training.polish_sweeps"] = "continuous cells have no codes to search"
    if "scrambled" not in file.experiment.controls:
        idle["inference.scrambled_draws"] = "experiment.controls does not hold scrambled"
    if file.experiment.digital and "digital" not in experiment.system.controls:
        idle["experiment.digital"] = "this system has no digital counterpart"
    if task.generated:
        keys = DataSettings.model_fields.keys() - {"train_samples", "test_samples"}
        idle |= {f"data.{key}": "this system reads no data set" for key in keys}
    for part, asked in (("train", data.train_samples), ("test", data.test_samples)):
        if asked and asked > (held := len(getattr(task, part))):
            idle[f"data.{part}_samples"] = f"there are only {held:,} such samples"
    return idle


def asked_in_vain(overrides: Mapping[str, Any] | None, idle: Mapping[str, str]) -> dict[str, str]:
    """Those dotted keys of `overrides` that cannot act, each with its reason."""
    return {
        key: reason
        for key in _leaves((overrides or {}).items())
        for name, reason in idle.items()
        if f"{key}.".startswith(f"{name}.")
    }


def refuse(in_vain: Mapping[str, str]) -> None:
    """Raise for the first key of `asked_in_vain`, if there is one."""
    if in_vain:
        key, reason = next(iter(in_vain.items()))
        raise InputError(f"{key} would have no effect: {reason}")


def refuse_idle_model_keys(system: System, on_a_bench: bool) -> None:
    """Refuse `[model]` keys that the others, or the channel, leave without effect.

    A key at its default passes, since a run's record spells out every default.
    """
    rules = system.idle_rules(on_a_bench) if isinstance(system, HasIdleRules) else ()
    for keys, idle, purpose in rules:
        for key in keys:
            if idle and system.settings.changed(key):
                default = type(system.settings).model_fields[key].default
                instead = "" if default is None else f", or set it to {json.dumps(default)}"
                raise InputError(
                    f"model.{key} has no effect here: it is for {purpose}. Leave it out{instead}"
                )


def _leaves(items: Iterable[tuple[str, Any]], prefix: str = "") -> Iterator[str]:
    for key, value in items:
        if isinstance(value, Mapping) and value:
            yield from _leaves(value.items(), f"{prefix}{key.lower()}.")
        elif value is not None:
            yield prefix + key.lower()
