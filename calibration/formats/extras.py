"""The libraries of the `formats` extra."""

from importlib import import_module
from typing import Any

from hil.common.errors import InputError


def library(module: str, needed_for: str) -> Any:
    """Import `module`, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{needed_for} needs the formats extra: pip install 'metahil[formats]' ({error})"
        ) from error
