"""SCPI on a VISA connection: numbers that are counted, and errors that are never left unread."""

import re
import time
from contextlib import suppress

import numpy as np

from hil.common.errors import DeviceError
from hil.drivers.visa import VisaConnection

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
POLL_S = 0.002
_HERTZ = {"": 1.0, "HZ": 1.0, "KHZ": 1e3, "MHZ": 1e6, "GHZ": 1e9}
_MAX_ERRORS = 100
_ERROR_BITS = 0b111100  # of *ESR?: query, device, execution and command errors
_TRUTH = {"1": True, "+1": True, "ON": True, "TRUE": True}
_TRUTH |= {"0": False, "+0": False, "OFF": False, "FALSE": False}


class UnsuitableError(DeviceError):
    """An instrument that answers well but cannot do the job, so that trying again is no use."""


class ScpiConnection(VisaConnection):
    """A reply that does not fit its question drops the connection, as it may be out of step."""

    error_queue = True  # without one, errors show only in *ESR?

    def send(self, *lines: str) -> None:
        """Send lines whose errors a later `check` will find."""
        for line in lines:
            self.write(line)

    def command(self, *lines: str) -> None:
        """Send lines, and stop at the first that is refused."""
        for line in lines:
            self.write(line)
            self.check(repr(line))

    def check(self, what: str) -> None:
        """Raise the errors that the instrument has noted since the last check."""
        if errors := self.errors():
            raise DeviceError(f"{self.name}: {what} failed: {'; '.join(errors)}")

    def errors(self) -> list[str]:
        """Empty the error queue."""
        if not self.error_queue:
            status = int(self.number("*ESR?"))
            return [f"*ESR? is {status}"] if status & _ERROR_BITS else []
        errors: list[str] = []
        while len(errors) < _MAX_ERRORS:
            reply = self.query("SYST:ERR?")
            if reply.partition(",")[0].strip() in ("0", "+0"):
                break
            errors.append(reply)
        return list(dict.fromkeys(errors))

    def truth(self, query: str, timeout_s: float | None = None) -> bool:
        reply = self.query(query, timeout_s)
        if reply.upper() not in _TRUTH:
            raise self._unfit(query, f"{reply[:40]!r}, not yes or no")
        return _TRUTH[reply.upper()]

    def number(self, query: str) -> float:
        value = float(self.numbers(query, 1)[0])
        if not np.isfinite(value):
            raise self._unfit(query, f"{value}, not a finite number")
        return value

    def frequency_hz(self, query: str) -> float:
        """A frequency, which Rigol's generators give with a unit."""
        reply = self.query(query)
        if not (match := re.fullmatch(rf"({NUMBER})\s*([KMG]?HZ|)", reply.upper())):
            raise self._unfit(query, f"{reply[:40]!r}, not a frequency")
        return float(match[1]) * _HERTZ[match[2]]

    def await_sweep(self, query: str, allowed_s: float) -> None:
        """Ask `query` until the answer is yes."""
        deadline_s = time.monotonic() + allowed_s
        while not self.truth(query, allowed_s):
            if time.monotonic() > deadline_s:
                raise DeviceError(f"{self.name}: the sweep did not finish in {allowed_s:.3g} s")
            time.sleep(POLL_S)

    def numbers(self, query: str, count: int) -> np.ndarray:
        """`count` numbers between commas, grouped in brackets or not."""
        reply = self.query(query)
        with suppress(ValueError):
            values = np.array([float(field.strip("[] ")) for field in reply.split(",")])
            if len(values) != count:
                raise self._unfit(query, f"{len(values)} numbers, not {count}")
            return values
        raise self._unfit(query, f"{reply[:40]!r}, not numbers")

    def block(self, query: str, count: int, dtype: str) -> np.ndarray:
        """`count` numbers in a binary block. Only its length can show a wrong width."""
        data, width = self.query_block(query), np.dtype(dtype).itemsize
        if len(data) != count * width:
            raise self._unfit(query, f"{len(data)} bytes, not {count} numbers of {8 * width} bits")
        return np.frombuffer(data, dtype).astype(float)

    def _unfit(self, query: str, problem: str) -> DeviceError:
        self.drop()
        return DeviceError(f"{self.name}: the reply to {query!r} is {problem}")
