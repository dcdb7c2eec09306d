"""Refusing a `[model]` setting that the other settings, or the channel, leave without effect."""

import json
from collections.abc import Iterable

from hil.common.errors import InputError
from hil.common.settings import Settings

# Keys, whether they are without effect here, and what they are for.
Rule = tuple[tuple[str, ...], bool, str]


def refuse_idle(settings: Settings, rules: Iterable[Rule]) -> None:
    """A key at its default passes, since a run's record spells out every default."""
    for keys, idle, purpose in rules:
        for key in keys:
            default = type(settings).model_fields[key].default
            if idle and getattr(settings, key) != default:
                instead = "" if default is None else f", or set it to {json.dumps(default)}"
                raise InputError(
                    f"model.{key} has no effect here: it is for {purpose}. Leave it out{instead}"
                )
