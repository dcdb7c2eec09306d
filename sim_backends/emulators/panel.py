"""The settings of an emulated SCPI instrument, each with its command and its query."""

from collections.abc import Callable
from typing import Any

from hil.sim_backends.emulators.scpi import Handler, ScpiError, boolean, choice, number

Commands = dict[str, Handler]


class Panel:
    """`values` holds the settings by key, and `changed` is called after each new one.

    An instrument that `clamps` takes the nearest value in range, with no error.
    """

    def __init__(
        self, values: dict[str, Any], changed: Callable[[], None], clamps: bool = False
    ) -> None:
        self.values, self._changed, self._clamps = values, changed, clamps

    def set(self, key: str, value: Any) -> None:
        self.values[key] = value
        self._changed()

    def number(self, header: str, key: str, low: float, high: float) -> Commands:
        def write(text: str) -> None:
            if not (low <= (value := number(text)) <= high or self._clamps):
                raise ScpiError(-222)
            self.set(key, min(max(value, low), high))

        return {header: write, f"{header}?": lambda: f"{self.values[key]:.13g}"}

    def word(self, header: str, key: str, *keywords: str) -> Commands:
        return {
            header: lambda text: self.set(key, choice(text, *keywords)),
            f"{header}?": lambda: self.values[key],
        }

    def switch(self, header: str, key: str) -> Commands:
        return {
            header: lambda text: self.set(key, boolean(text)),
            f"{header}?": lambda: str(int(self.values[key])),
        }
