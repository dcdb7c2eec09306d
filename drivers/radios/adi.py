"""Analog Devices radios, through pyadi-iio: the Pluto, 2x2 AD9361 boards and the FMCOMMS5."""

import errno
import math
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from drivers.contracts import Capture, Context, checked_samples
from drivers.errors import DeviceError, InputError
from drivers.radios.connection import MAX_BLOCK_BYTES, Connection
from drivers.radios.keys import Ad9361Settings, Fmcomms5Settings, PlutoSettings
from drivers.signals import deferring_signals
from drivers.specs import RadioSpec

_FREQUENCY_HZ = (70e6, 6e9)
_TX_STEP_DB = 0.25
_SAMPLE_BYTES = 4
_FACTS = {
    "hw_model": "model",
    "hw_serial": "serial",
    "fw_version": "firmware",
    "ad9361-phy,model": "chip",
    "emulated": "emulated",
}
_CAUSES = {
    errno.EBUSY: "another program is using it",
    **dict.fromkeys(
        (errno.EPIPE, errno.ETIMEDOUT, errno.ECONNRESET, errno.ECONNREFUSED),
        "it has stopped answering; check its cable and power",
    ),
}


class AdiRadio:
    """What the three drivers share. A fault of the device or its connection closes the radio."""

    _CHIPS: ClassVar[int] = 1
    _CHANNELS: ClassVar[int]

    def __init__(self, name: str, settings: PlutoSettings, context: Context) -> None:
        self.name, self.settings = name, settings
        self.spec = RadioSpec(**settings.model_dump(include=set(RadioSpec.model_fields)))
        self.frequency_hz = self._checked_frequency(context.frequency_hz)
        self._clock = context.clock
        self._connection: Connection | None = None

    def open(self) -> None:
        self.close()
        try:
            self._attach()
            with self._working("set up") as connection:
                connection.shut_down()  # a killed process may have left it on the air
                self._configure(connection)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._connection is not None:
            with self._working("shut down") as connection:
                connection.shut_down()
                self._detach(connection)

    def identity(self) -> dict[str, str]:
        with self._working("identify") as connection:
            known = connection.context.attrs
            facts = {key: known[source] for source, key in _FACTS.items() if source in known}
            return {"model": type(self).__name__, **facts, "uri": self.settings.uri}

    def mute(self) -> None:
        if self._connection is not None:
            with self._working("mute") as connection:
                connection.mute()

    def tune(self, frequency_hz: float) -> None:
        with self._working("tune") as connection:
            connection.chips.tune(self._checked_frequency(frequency_hz))
            self.frequency_hz = frequency_hz
            try:
                connection.chips.set_rx_gain(self.settings.rx_gain_db, self.spec.rx)
            except InputError:
                self.close()  # or it would go on capturing at some other gain
                raise

    def transmit(self, samples: np.ndarray) -> None:
        with self._working("transmit") as connection:
            samples = checked_samples(samples, self.spec.tx)
            self._check_size(samples.shape[1], self.spec.tx)
            assert self.settings.tx_gain_db is not None
            # Downwards, because the file's gain is a ceiling.
            connection.send(
                samples, math.floor(self.settings.tx_gain_db / _TX_STEP_DB) * _TX_STEP_DB
            )

    def capture(self, count: int) -> Capture:
        with self._working("capture") as connection:
            self._check_size(count, self.spec.rx)
            return connection.receive(int(count), self.spec.sample_rate_hz, self._clock)

    def _pyadi(self, connection: Connection) -> Any:
        """The board's pyadi-iio object."""
        raise NotImplementedError

    def _connect(self) -> Connection:
        return Connection(self.name, self.settings.uri, self.settings.timeout_s)

    def _attach(self) -> None:
        with deferring_signals():  # pylibiio swallows Ctrl-C when it frees a buffer
            try:
                self._connection = self._connect()
            except OSError as error:
                raise DeviceError(
                    f"{self.name}: no radio answers at {self.settings.uri} ({error.strerror}); "
                    "check its cable, its power and the uri"
                ) from error
            # Also silences a radio that is forgotten, or still open when Python exits.
            self._finalizer = weakref.finalize(self, self._connection.shut_down)

    def _detach(self, connection: Connection) -> None:
        self._finalizer.detach()
        self._connection = None
        connection.disconnect()

    def _configure(self, connection: Connection) -> None:
        chips, spec = connection.chips, self.spec
        if len(chips) != self._CHIPS or len(chips.rx) < self._CHANNELS:
            fitting = {1: "pluto", 2: "ad9361", 4: "fmcomms5"}.get(len(chips.rx))
            advice = f'set driver = "{fitting}"' if fitting else "it is no AD936x radio"
            raise DeviceError(
                f"{self.name}: the device at {self.settings.uri} is not the board that its driver "
                f"expects; {advice}"
            )
        chips.reset(spec.sample_rate_hz)
        sdr = connection.sdr = self._pyadi(connection)
        sdr.sample_rate = round(spec.sample_rate_hz)
        if not math.isclose(sdr.sample_rate, spec.sample_rate_hz, abs_tol=4):
            raise DeviceError(
                f"{self.name}: asked for {spec.sample_rate_hz:.0f} samples a second, the radio "
                f"gives {sdr.sample_rate}; choose another sample_rate_hz"
            )
        # pyadi-iio ignores the order of transmit channels, so only ascending ones are offered.
        sdr.tx_enabled_channels = list(range(spec.tx or 1))
        sdr.rx_enabled_channels = list(range(spec.rx or 1))
        sdr.tx_cyclic_buffer = True
        chips.tune(self.frequency_hz)
        if len(chips) > 1:
            chips.synchronise()
        chips.set_rx_gain(self.settings.rx_gain_db, spec.rx)
        if not spec.tx:
            chips.power_tx_lo(False)  # only now, since tuning calibrates the transmitter too

    @contextmanager
    def _working(self, task: str) -> Iterator[Connection]:
        """The open connection, for a block after whose failure the radio is silent."""
        if (connection := self._connection) is None:
            raise DeviceError(f"{self.name}: the device is not open")
        try:
            with deferring_signals():  # pylibiio swallows Ctrl-C when it frees a buffer
                try:
                    yield connection
                except InputError:
                    raise
                except Exception as error:
                    raise self._abandon(connection, task, error) from error
        except BaseException:
            self.mute()
            raise

    def _abandon(self, connection: Connection, task: str, error: Exception) -> DeviceError:
        """Shut down over a new connection, as the old one may be out of step, and explain."""
        traceback.clear_frames(error.__traceback__)  # they would keep a buffer open
        self._detach(connection)
        cause = _CAUSES.get(getattr(error, "errno", 0), f"{error}")
        if isinstance(error, KeyError):
            cause = f"it has no attribute {error}; update its firmware"
        message = f"{self.name}: cannot {task} the radio at {self.settings.uri}: {cause}"
        if isinstance(error, DeviceError):
            message = str(error)
        try:
            self._connect().shut_down()
        except (OSError, KeyError):
            message += (
                ". It could not be reached to mute it and may still be transmitting: unplug it"
            )
        return DeviceError(message)

    def _checked_frequency(self, frequency_hz: float) -> float:
        if not _FREQUENCY_HZ[0] <= frequency_hz <= _FREQUENCY_HZ[1]:
            raise InputError(f"an AD936x tunes from 0.07 to 6 GHz, not {frequency_hz / 1e9:g} GHz")
        return float(frequency_hz)

    def _check_size(self, count: int, channels: int) -> None:
        most = channels and MAX_BLOCK_BYTES // _SAMPLE_BYTES // channels
        if not 1 <= count <= most:
            raise InputError(
                f"{self.name}: a buffer on {channels} channels holds at most {most} samples "
                f"and at least 1, not {count}"
            )


class Pluto(AdiRadio):
    """An ADALM-Pluto: one channel each way."""

    Settings = PlutoSettings
    _CHANNELS = 1

    def _pyadi(self, connection: Connection) -> Any:
        sdr = connection.adi.Pluto(connection.context)
        # Left on by another program, these would divide the sample rate by 8.
        sdr.rx_dec8_filter_en = sdr.tx_int8_filter_en = False
        return sdr


class Ad9361(AdiRadio):
    """A board with one AD9361, such as the FMCOMMS2 or FMCOMMS3: two channels each way."""

    Settings = Ad9361Settings
    _CHANNELS = 2

    def _pyadi(self, connection: Connection) -> Any:
        return connection.adi.ad9361(connection.context)


class Fmcomms5(AdiRadio):
    """An FMCOMMS5: two AD9361s on one clock, four channels each way."""

    Settings = Fmcomms5Settings
    _CHIPS, _CHANNELS = 2, 4

    def _pyadi(self, connection: Connection) -> Any:
        sdr = connection.adi.FMComms5(self.settings.uri)  # this class takes no context
        sdr.ctx.set_timeout(round(self.settings.timeout_s * 1000))
        return sdr
