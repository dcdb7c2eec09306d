"""A whole board: its chips and data cores, wired to one simulated radio."""

import errno
import math
from collections.abc import Callable

import numpy as np

from hil.sim_backends.emulators.iiod.chip import Chip, register_access
from hil.sim_backends.emulators.iiod.cores import (
    OVERFLOW,
    STATUS_REGISTER,
    UNDERFLOW,
    Dds,
    RxBuffer,
    TxBuffer,
)
from hil.sim_backends.emulators.iiod.models import Model
from hil.sim_backends.emulators.iiod.tree import Attribute, Channel, Device, Value, refusal
from hil.sim_backends.radio import RX_FULL_SCALE_DBM, Scene, SimRadio

_RX_FULL_SCALE = 2**11
_AGC_TARGET_DBFS = -12.0
_DEAD_DB = -400.0  # the gain of a chain that is off or tuned elsewhere
_CHIP_SKEW_SAMPLES = 1  # of the second chip, until multichip sync has run
_DROPPED_SAMPLES = 37  # by an injected overflow
_MAX_BLOCKS = 64
_TEST_TONE = np.exp(2j * np.pi * np.arange(32) / 32)  # stands for either built-in test signal
_FULL_SCALE_FIR_GAIN = 0.5  # pyadi-iio's up to 20 MS/s, at which the simulated radio's levels hold


class Board:
    """The state that every connection shares. The caller holds the bench's lock.

    The simulated radio takes the first channels. Any others lead nowhere.
    """

    def __init__(
        self, model: Model, narrow: bool, radio: SimRadio, overflows: Callable[[], bool]
    ) -> None:
        self.model, self.radio = model, radio
        self._overflows = overflows  # whether the next block loses samples
        self.rx: RxBuffer | None = None
        self.tx: TxBuffer | None = None
        self.rx_depth = 4
        per_chip, chips = model.channels_per_chip, range(model.chips)
        self.chips = [Chip(model, narrow, self._send, self._relock) for _ in chips]
        self._dds = [Dds(per_chip, self._send) for _ in chips]
        self._decimation = {False: Value(1, self._relock), True: Value(1)}  # by `output`
        self._status = {False: 0, True: 0}
        self._origin = 0  # where the open receive buffer found the repeating signal
        self.adc = self._core(model.adc, False, model.channels)
        self.dac = self._core("cf-ad9361-dds-core-lpc", True, model.channels)
        self.dac.channels += self._dds[0].channels()
        devices = [self.chips[0].device("ad9361-phy"), self.dac, self.adc]
        if model.chips == 2:
            devices.append(self.chips[1].device("ad9361-phy-B"))
            devices.append(Device("cf-ad9361-dds-core-B", self._dds[1].channels()))
            devices.append(Device("cf-ad9361-B", [Channel("voltage0", False, {})]))
        self.devices = {f"iio:device{index}": device for index, device in enumerate(devices)}
        self._relock()

    def open(self, device: Device, count: int, mask: int, cyclic: bool) -> None:
        """Create `device`'s buffer of `count` samples on the lanes in `mask`."""
        lanes = [lane for lane in range(2 * self.model.channels) if mask >> lane & 1]
        if (
            not self.model.streams(mask)
            or count < 1
            or not (device is self.adc or device is self.dac)
        ):
            raise refusal()
        output = device is self.dac
        if self.tx if output else self.rx:
            raise refusal(errno.EBUSY)
        self._status[output] = 0
        if output:
            self.tx = TxBuffer(lanes, cyclic)
            self._send()
        else:
            depth, scene = min(self.rx_depth, _MAX_BLOCKS), self._look()
            self.rx = RxBuffer(lanes, count, depth, self.radio.spec.sample_rate_hz, scene)
            self._origin = self.radio.any_position(2**30)

    def close(self, device: Device) -> None:
        if device is self.adc:
            self.rx = None
            return
        self.tx = None
        for dds in self._dds:
            dds.selected.set(1)

    def push(self, data: bytes) -> float:
        """Give the DACs a block. Returns when they will have played the one before it."""
        assert self.tx is not None
        if self.tx.cyclic and self.tx.samples is not None:
            raise refusal(errno.EBUSY)
        now_s = self.radio.world.elapsed_s()
        free_s = now_s if self.tx.samples is None else self.tx.until_s
        self.tx.load(data, self.model.channels, now_s, self.radio.spec.sample_rate_hz)
        self._send()
        return free_s

    def pull(self, asked_s: float) -> tuple[bytes, float]:
        """The next block for a request made at `asked_s`, and when its last sample is taken."""
        buffer, radio = self.rx, self.radio
        assert buffer is not None
        jitter_s = radio.latency_s() - radio.world.effects.radio.latency_s
        self._status[False] = self._flags(False)
        scene, start_s, position = buffer.take(asked_s + jitter_s, self._look)
        spare = _CHIP_SKEW_SAMPLES + _DROPPED_SAMPLES
        field = radio.field(scene, buffer.count + spare, start_s, self._origin + position)
        kept = np.arange(buffer.count)
        if self._overflows():
            self._status[False] |= OVERFLOW
            kept[buffer.count // 2 :] += _DROPPED_SAMPLES
        samples = np.zeros((buffer.count, self.model.channels), complex)
        for channel, row in enumerate(self._convert(field)):
            samples[:, channel] = row[kept + self._skew(channel)]
        if float(self.chips[0].loopback) and self.tx and self.tx.samples is not None:
            samples[:] = self.tx.samples.take(position + kept, axis=1, mode="wrap").T
        counts = samples.view(float)[:, buffer.lanes] * _RX_FULL_SCALE
        return counts.astype("<i2").tobytes(), start_s + buffer.duration_s

    def _look(self) -> Scene | None:
        return self.radio.look() if self.radio.spec.rx else None

    def _convert(self, field: np.ndarray) -> np.ndarray:
        """`field` `[rx, n]` through each channel's gain, which the AGC sets from the level."""
        gains_db = []
        for channel, row in enumerate(field):
            chip, index = self._chain(channel)
            if str(chip.gain_mode[index]) != "manual":
                level_dbfs = 10 * math.log10(np.mean(np.abs(row) ** 2)) - RX_FULL_SCALE_DBM
                chip.rx_gain_db[index] = round(_AGC_TARGET_DBFS - level_dbfs)
            chip.rx_gain_db[index] = float(np.clip(chip.rx_gain_db[index], *chip.rx_gain_range_db))
            tuned = chip.listening and float(chip.rx_lo_hz) == float(self.chips[0].rx_lo_hz)
            gains_db.append(chip.rx_gain_db[index] if tuned else _DEAD_DB)
        self.radio.rx_gain_db = np.reshape(gains_db, (-1, 1))
        images = [[self._chain(channel)[0].tracking.image] for channel in range(len(field))]
        return self.radio.digitise(field + np.array(images) * field.conj())

    def _send(self) -> None:
        """Put on the air whatever the DACs are fed."""
        radio, samples, until_s = self.radio, None, math.inf
        if self.tx:
            samples, until_s = self.tx.samples, self.tx.until_s
        elif any(dds.sounding for dds in self._dds):
            samples = np.vstack([dds.samples(radio.spec.sample_rate_hz) for dds in self._dds])
        chains = [self._chain(channel) for channel in range(self.model.channels)]
        if any(testing := [chip.self_testing for chip, _ in chains]):
            samples, until_s = np.outer(testing, _TEST_TONE), math.inf
        if samples is None or not samples[[chip.sending for chip, _ in chains]].any():
            radio.mute()
            return
        gains_db = [
            float(chip.tx_gain_db[index])
            if chip.sending and float(chip.tx_lo_hz) == float(self.chips[0].tx_lo_hz)
            else _DEAD_DB
            for chip, index in chains[: radio.spec.tx]
        ]
        sending = [chip for chip, _ in chains[: radio.spec.tx]]
        filters = [max(abs(chip.fir.tx_gain), 1e-9) / _FULL_SCALE_FIR_GAIN for chip in sending]
        filters_db = np.round(20 * np.log10(filters), 2)  # less is only the taps' rounding
        radio.tx_gain_db = np.reshape(gains_db + filters_db, (-1, 1))
        skewed = np.stack(
            [np.roll(row, -self._skew(channel)) for channel, row in enumerate(samples)]
        )[: radio.spec.tx]
        images = np.reshape([chip.calibration.image for chip in sending], (-1, 1))
        radio.emit(skewed + images * skewed.conj(), until_s)

    def _relock(self) -> None:
        """A synthesiser restarted, so every chain has a new phase."""
        chip, radio = self.chips[0], self.radio
        radio.spec = radio.spec.model_copy(update={"sample_rate_hz": self._core_rate_hz(False)})
        radio.tune(float(chip.rx_lo_hz), float(chip.tx_lo_hz))
        self._send()

    def _chain(self, channel: int) -> tuple[Chip, int]:
        chip, index = divmod(channel, self.model.channels_per_chip)
        return self.chips[chip], index

    def _skew(self, channel: int) -> int:
        aligned = channel < self.model.channels_per_chip or all(c.synchronised for c in self.chips)
        return 0 if aligned else _CHIP_SKEW_SAMPLES

    def _core_rate_hz(self, output: bool) -> int:
        return int(self.chips[0].rate_hz / float(self._decimation[output]))

    def _flags(self, output: bool) -> int:
        now_s = self.radio.world.elapsed_s()
        if output:
            return self._status[True] | UNDERFLOW * bool(self.tx and now_s > self.tx.until_s)
        return self._status[False] | OVERFLOW * bool(self.rx and self.rx.dry(now_s))

    def _core(self, name: str, output: bool, channels: int) -> Device:
        def rates() -> list[int]:
            return [self.chips[0].rate_hz, self.chips[0].rate_hz // 8]

        def set_rate(text: str) -> None:
            self._decimation[output].set((1, 8)[rates().index(int(text))])

        def clear(address: int, bits: int) -> None:
            self._status[output] &= ~bits if address == STATUS_REGISTER else -1

        attributes = {"sampling_frequency": Attribute(lambda: self._core_rate_hz(output))}
        if self.model.pluto:
            attributes = {
                "sampling_frequency": Attribute(lambda: self._core_rate_hz(output), set_rate),
                "sampling_frequency_available": Attribute(lambda: "{} {} ".format(*rates())),
            }
        layout = "le:S16/16>>0" if output else "le:S12/16>>0"
        lanes = [
            Channel(f"voltage{i}", output, attributes, "", layout) for i in range(2 * channels)
        ]
        status = register_access(lambda at: self._flags(output) * (at == STATUS_REGISTER), clear)
        return Device(name, lanes, debug={"direct_reg_access": status})
