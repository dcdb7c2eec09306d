"""Strict settings: every table of a bench or experiment file is checked through these."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from drivers.errors import InputError, unknown


class Settings(BaseModel):
    """An immutable table of settings. Keys may be in any letter case; unknown ones are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        table: dict[str, Any] = {}
        for key, value in data.items():
            name = str(key).lower()
            if name not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
            if name in table:
                raise InputError(f"key {name!r} is given twice")
            table[name] = value
        return table


S = TypeVar("S", bound=Settings)


def parse(model: type[S], data: Any, source: str, table: str = "") -> S:
    """Check `data` against `model`. Errors name the `source` file and the dotted key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = []
        for item in error.errors():
            key = ".".join(filter(None, [table, *map(str, item["loc"])]))
            message = item["msg"].removeprefix("Value error, ")
            if item["type"] == "missing":
                message = "is required"
            elif item["type"] != "value_error":
                message = f"{message[0].lower()}{message[1:]}, not {item['input']!r}"
            problems.append(f"{key}: {message}" if key else message)
        raise InputError(f"{source}: {'; '.join(problems)}") from error
