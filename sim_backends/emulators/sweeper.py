"""The inside of an emulated network analyzer, whichever commands reach it."""

import re
import threading
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from hil.sim_backends.analyzer import SimAnalyzer
from hil.sim_backends.emulators.scpi import ScpiError


class Sweeper:
    """One channel, with the simulated analyzer's antennas on the ports numbered `tx` and `rx`.

    As at power-on, it begins by sweeping continuously with its source on.
    """

    def __init__(
        self, device: SimAnalyzer, lock: AbstractContextManager[Any], tx: list[int], rx: list[int]
    ) -> None:
        self._device, self._lock = device, lock
        self._rows, self._columns = np.array(rx)[:, None] - 1, np.array(tx) - 1
        self.ports = max(tx + rx)
        self.sweep_s = device.world.effects.analyzer.sweep_s
        self.values = {"start": 1e9, "stop": 2e9, "points": 201.0, "power": 0.0, "bandwidth": 1e4}
        self.continuous, self.averaging, self.output = True, False, True
        self.traces: dict[str, str] = {}  # each name's parameter
        self.selected = ""
        self._held = self._coming = np.empty(0)
        self._due_s: float | None = None

    @property
    def axis_hz(self) -> np.ndarray:
        return np.linspace(self.values["start"], self.values["stop"], int(self.values["points"]))

    def set(self, key: str, value: float) -> None:
        self.values[key] = value
        if key in ("start", "stop", "points"):
            if self.values["start"] > self.values["stop"]:
                self.values["start"] = self.values["stop"] = value
            self.clear()

    def clear(self) -> None:
        """Forget the sweep in memory, and any under way."""
        self._held, self._due_s = np.empty(0), None

    def set_output(self, on: bool) -> None:
        with self._lock:
            self.output = self._device.radiating = on

    def trigger(self) -> None:
        """Start a sweep. Until it ends, a read gives the one before."""
        self.finished()
        self._coming = self._measure()
        self._due_s = self._device.world.clock.now_s() + self.sweep_s

    def finished(self) -> bool:
        if self._due_s is not None and self._device.world.clock.now_s() >= self._due_s:
            averaged = self.averaging and self._held.size
            self._held = (self._held + self._coming) / 2 if averaged else self._coming
            self._due_s = None
        return self._due_s is None

    def wait(self, stopping: threading.Event) -> None:
        while not self.finished() and not stopping.wait(min(self.sweep_s, 0.001)):
            pass

    def matrix(self) -> np.ndarray:
        """The S-parameters `[f, port, port]` in memory. Running freely, they lag by one read."""
        self.finished()
        if not self.continuous:
            shape = len(self.axis_hz), self.ports, self.ports
            return self._held if self._held.size else np.zeros(shape, complex)
        held, self._held = self._held, self._measure()
        return held if held.size else self._held

    def pair(self, parameter: str) -> tuple[int, int]:
        """The row and column of a parameter such as S21 or S12_1."""
        match = re.fullmatch(r"S(\d)(\d)|S(\d\d?)_(\d\d?)", parameter.upper())
        if not match:
            raise ScpiError(-224)
        row, column = (self.port(group) for group in match.groups() if group)
        return row, column

    def port(self, text: str) -> int:
        """A port's index, from its number."""
        if not (text.strip().isdecimal() and 1 <= int(text) <= self.ports):
            raise ScpiError(-224)
        return int(text) - 1

    def data(self, parameter: str) -> np.ndarray:
        row, column = self.pair(parameter)
        return self.matrix()[:, row, column]

    def known(self, name: str) -> str:
        if name not in self.traces:
            raise ScpiError(-224)
        return name

    def define(self, name: str, parameter: str) -> None:
        self.pair(parameter)
        self.traces[name] = parameter.upper()

    def add(self, name: str, parameter: str) -> None:
        if name in self.traces:
            raise ScpiError(-224)
        self.define(name, parameter)

    def select(self, name: str) -> None:
        self.selected = self.known(name)

    def delete(self, name: str) -> None:
        del self.traces[self.known(name)]

    def selected_data(self) -> np.ndarray:
        return self.data(self.traces[self.known(self.selected)])

    def _measure(self) -> np.ndarray:
        """The room is reciprocal, and every port is matched."""
        axis_hz = self.axis_hz
        with self._lock:
            forward = self._device.sweep(axis_hz) if self.output else self._device.floor(axis_hz)
        matrix = np.zeros((len(axis_hz), self.ports, self.ports), complex)
        matrix[:, self._rows, self._columns] = matrix[:, self._columns, self._rows] = forward
        return matrix
