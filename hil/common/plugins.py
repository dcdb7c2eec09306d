"""The user's own code, named in an experiment as "package.module:factory".

Settings also come from run folders and files that others wrote, so they alone never start an
import: the user lists each factory in the environment.
"""

import os
import pkgutil
import re
from typing import Annotated, Any

from pydantic import AfterValidator

from hil.common.errors import InputError

ALLOWED = "METAHIL_ALLOW"


def checked_name(text: str) -> str:
    """`text`, if it has the form of a factory's name."""
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", text):
        raise InputError(f"{text!r} does not have the form 'package.module:factory'")
    return text


Factory = Annotated[str, AfterValidator(checked_name)]


def imported(factory: str) -> Any:
    """The function of that name, if the user has allowed it."""
    # Whole names only: a trusted module also holds whatever it has imported, such as `os`.
    allowed = os.environ.get(ALLOWED, "").replace(",", " ").split()
    if factory not in allowed:
        raise InputError(
            f"the settings name the code {factory}, which has not been imported. If you trust "
            f"it, set {ALLOWED}={','.join([*allowed, factory])}"
        )
    try:
        function = pkgutil.resolve_name(factory)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"cannot import {factory} ({error}); is it installed, or its folder in PYTHONPATH?"
        ) from error
    if not callable(function):
        raise InputError(f"{factory} is not a function")
    return function


def call(factory: str, /, *arguments: Any, **options: Any) -> Any:
    """What an allowed factory returns."""
    function = imported(factory)
    try:
        return function(*arguments, **options)
    except Exception as error:
        raise InputError(f"{factory} raised {type(error).__name__}: {error}") from error
