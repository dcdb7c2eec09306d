"""The failures that the product explains. Anything else is a bug."""

import difflib
from collections.abc import Iterable


class MetahilError(Exception):
    """A failure whose message names its cause."""


class InputError(MetahilError, ValueError):
    """A wrong setting, file or argument. The command line exits with 2."""


class RunError(MetahilError, RuntimeError):
    """A run that cannot give a true result. The command line exits with 1."""


class DeviceError(RunError):
    """A device that does not answer, or answers wrongly."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0.0)
    hint = f"; did you mean {nearest[0]!r}? (known: {', '.join(names)})" if nearest else ""
    return InputError(f"unknown {what} {name!r}{hint}")
