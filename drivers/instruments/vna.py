"""Vector network analyzers: one driver for every family in the dialect table."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from hil.common.errors import DeviceError, InputError
from hil.drivers.contracts import Context
from hil.drivers.instruments import librevna
from hil.drivers.instruments.dialects import DIALECTS
from hil.drivers.instruments.instrument import ScpiInstrument
from hil.drivers.instruments.settings import VnaSettings
from hil.drivers.specs import AnalyzerSpec

MAX_POINTS = 20_001
_AXIS_HZ = 10.0  # frequencies are set in whole hertz, and some are read back to ten digits
_POWER_DB = 0.06  # the coarsest step of a source is 0.1 dB
_MAX_GAIN = 1e4  # beyond any amplifier in the path; SCPI's "not a number" is 9.91e37


class Vna(ScpiInstrument):
    """Triggers each sweep itself, and turns the source on only at the file's power.

    The analyzer is not reset, so a calibration that is active on channel 1 stays in force.
    """

    Settings = VnaSettings
    settings: VnaSettings

    def __init__(self, name: str, settings: VnaSettings, context: Context) -> None:
        super().__init__(name, settings)
        self.spec = AnalyzerSpec(tx=len(settings.tx_ports), rx=len(settings.rx_ports))
        self._carrier_hz = context.frequency_hz
        self._dialect = DIALECTS[settings.dialect or "pna"]  # until *IDN? has answered
        self._axis_hz = np.empty(0)
        self._doubles: str | None = None  # a block's NumPy type, once its byte order is known
        self._undo: dict[str, str] = {}  # by setting, the command that puts it back on closing
        self._traces = [
            {
                "parameter": (parameter := f"S{rx}{tx}" if max(rx, tx) < 10 else f"S{rx}_{tx}"),
                "trace": f"METAHIL_{parameter}",
                "source": source,
            }
            for rx in settings.rx_ports
            for source, tx in enumerate(settings.tx_ports, 1)
        ]

    def close(self) -> None:
        try:
            self.mute()
            with suppress(DeviceError):  # the source is off, and that is what matters
                self._link.command(*self._undo.values())
        finally:
            self._undo = {}
            self._link.close()

    def mute(self) -> None:
        self._turn_off(self._dialect.output_off, self._dialect.output)

    def sweep(self, frequencies_hz: np.ndarray) -> np.ndarray:
        self._require_open()
        for last in self._attempts():
            try:
                axis_hz = _axis_for(np.asarray(frequencies_hz, dtype=float))
                return self._sweep(axis_hz)[-len(frequencies_hz) :]
            except BaseException as error:
                self._link.drop()
                self.mute()
                reasons = [str(error)]
                # A refused query only times out, and an abandoned one leaves error -410 behind.
                with suppress(DeviceError):
                    reasons += self._link.errors()
                if not isinstance(error, DeviceError):
                    raise
                if last:
                    raise DeviceError("; ".join(reasons)) from error
        raise AssertionError("the last try returns or raises")

    def _begin(self) -> None:
        self._axis_hz, self._doubles = np.empty(0), None
        self._identify()
        self.mute()
        is_librevna = self._identity["dialect"] == "librevna"
        if is_librevna:
            librevna.require_usable(self._link, self._identity.get("firmware", ""))
        self._set_up()
        if is_librevna:
            librevna.choose_driven_ports(self._link, self.settings.tx_ports, self._undo)
        self._set_axis(_axis_for(np.array([self._carrier_hz])))
        self._confirm_stimulus()

    def _identify(self) -> None:
        reply = self._link.query("*IDN?")
        librevna.require_stop_command(self.name, reply)
        self._dialect = DIALECTS[self._recognise(reply, DIALECTS, "analyzer")]
        self._link.error_queue = self._dialect.error_queue
        self._require_dialect(reply)

    def _set_up(self) -> None:
        dialect, link = self._dialect, self._link
        link.send("*CLS")
        link.command(*(line.format(sources=self.spec.tx) for line in dialect.setup))
        if dialect.catalogue:
            for trace in re.findall(r"\bMETAHIL_\w+", link.query(dialect.catalogue).upper()):
                link.command(dialect.delete.format(trace=trace))
        for fields in self._traces:
            try:
                link.command(*(line.format(**fields) for line in dialect.define))
            except DeviceError as error:
                raise DeviceError(f"{error}; check tx_ports and rx_ports") from error
        link.command(
            f"{dialect.power} {self.settings.power_dbm}",
            f"{dialect.if_bandwidth} {self.settings.if_bandwidth_hz:.0f}",
        )

    def _set_axis(self, axis_hz: np.ndarray) -> None:
        dialect, self._axis_hz = self._dialect, np.empty(0)
        self._link.command(
            f"{dialect.start} {axis_hz[0]:.0f}",
            f"{dialect.stop} {axis_hz[-1]:.0f}",
            f"{dialect.points} {len(axis_hz)}",
        )
        self._axis_hz = axis_hz

    def _confirm_stimulus(self) -> None:
        """Analyzers clamp a setting without a word, and anyone can touch the front panel."""
        dialect, link = self._dialect, self._link
        if abs((power := link.number(f"{dialect.power}?")) - self.settings.power_dbm) > _POWER_DB:
            raise DeviceError(
                f"{self.name}: its source is at {power:g} dBm, not {self.settings.power_dbm:g}; "
                "power_dbm is outside its range, or the setting was changed on the analyzer, "
                "as by a restart"
            )
        if dialect.axis is None:
            ends_hz = link.number(f"{dialect.start}?"), link.number(f"{dialect.stop}?")
            self._check_axis(np.linspace(*ends_hz, int(link.number(f"{dialect.points}?"))))
            return
        if dialect.encoding == "block" and self._doubles is None:
            # Makers disagree on which order SWAP means. Frequencies in the wrong one are absurd.
            big_endian = link.block(dialect.axis, len(self._axis_hz), ">f8")
            self._doubles = ">f8" if ((big_endian > 1) & (big_endian < 1e14)).all() else "<f8"
        self._check_axis(self._values(dialect.axis, len(self._axis_hz)))

    def _check_axis(self, actual_hz: np.ndarray) -> None:
        wanted_hz = self._axis_hz
        if len(actual_hz) != len(wanted_hz) or not np.allclose(actual_hz, wanted_hz, 0, _AXIS_HZ):
            raise DeviceError(
                f"{self.name}: it sweeps {_described(actual_hz)}, not {_described(wanted_hz)}; "
                "that is outside its range, or the setting was changed on the analyzer, "
                "as by a restart"
            )

    def _sweep(self, axis_hz: np.ndarray) -> np.ndarray:
        dialect, link = self._dialect, self._link
        if not np.array_equal(axis_hz, self._axis_hz):
            self.mute()
            self._set_axis(axis_hz)
        self._confirm_stimulus()
        link.send(*dialect.output_on, *dialect.trigger)
        # With a calibration on, every port drives in turn; a point takes a little over 1 / IFBW.
        sweep_s = 2 * len(axis_hz) * (self.spec.tx + self.spec.rx) / self.settings.if_bandwidth_hz
        link.await_sweep(dialect.finished, self.settings.timeout_s + sweep_s)
        link.check("the sweep")  # a refused trigger would leave the last sweep to be read again
        if dialect.output_on and not link.truth(dialect.output):
            raise DeviceError(f"{self.name}: its source is off, so the sweep holds only noise")
        traces = np.stack([self._trace(fields) for fields in self._traces], axis=-1)
        link.check("reading the sweep")
        if not ((np.abs(traces) < _MAX_GAIN).all() and traces.any(axis=0).all()):
            raise DeviceError(f"{self.name}: the trace is empty or holds impossible values")
        return traces.reshape(-1, self.spec.rx, self.spec.tx)

    def _trace(self, fields: dict[str, Any]) -> np.ndarray:
        *select, query = (line.format(**fields) for line in self._dialect.data)
        self._link.send(*select)
        width = 3 if self._dialect.encoding == "groups" else 2
        columns = self._values(query, width * len(self._axis_hz)).reshape(-1, width).T
        if width == 3:
            self._check_axis(columns[0])
        return columns[-2:].T.copy().view(complex)[:, 0]

    def _values(self, query: str, count: int) -> np.ndarray:
        if self._doubles:
            return self._link.block(query, count, self._doubles)
        return self._link.numbers(query, count)


def _axis_for(frequencies_hz: np.ndarray) -> np.ndarray:
    """The sweep that ends with these frequencies. Not every analyzer can sweep a single point."""
    if frequencies_hz.ndim != 1 or not 1 <= len(frequencies_hz) <= MAX_POINTS:
        raise InputError(f"a sweep takes a list of 1 to {MAX_POINTS} frequencies")
    if not ((frequencies_hz > 1) & (frequencies_hz < 1e14)).all():
        raise InputError("a sweep's frequencies must be positive and finite, in Hz")
    start_hz, stop_hz = frequencies_hz[[0, -1]].round()
    if len(frequencies_hz) == 1:
        return np.array([stop_hz - 1, stop_hz])
    axis_hz = np.linspace(start_hz, stop_hz, len(frequencies_hz))
    if stop_hz <= start_hz or np.abs(axis_hz - frequencies_hz).max() > 1:
        raise InputError("a sweep's frequencies must rise in even steps")
    return axis_hz


def _described(axis_hz: np.ndarray) -> str:
    ends = " to ".join(f"{end_hz:.11g}" for end_hz in [*axis_hz[:1], *axis_hz[-1:]])
    return f"{len(axis_hz)} points from {ends} Hz"
