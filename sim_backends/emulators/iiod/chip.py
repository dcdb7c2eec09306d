"""One AD936x transceiver's settings, with the ranges and the refusals of its Linux driver."""

import errno
from collections.abc import Callable

from hil.sim_backends.emulators.iiod.fir import Fir
from hil.sim_backends.emulators.iiod.models import Model
from hil.sim_backends.emulators.iiod.quadrature import RxTracking, TxCalibration
from hil.sim_backends.emulators.iiod.tree import (
    Attribute,
    Attributes,
    Channel,
    Device,
    Value,
    constant,
    refusal,
    within,
)

TX_GAIN_DB = (-89.75, 0.0)
_LO_STEP_HZ = 4
_GAIN_MODES = ("manual", "fast_attack", "slow_attack", "hybrid")
SYNC_STEPS = 6


class Chip:
    """Powers up as a real one does: at 2.4 GHz, with the AGC running and the transmitter enabled.

    `changed` is called after a write that alters what is sent, and `relocked` after one that
    restarts a synthesiser.
    """

    def __init__(
        self, model: Model, narrow: bool, changed: Callable[[], None], relocked: Callable[[], None]
    ) -> None:
        self._model, self._narrow = model, narrow
        self._changed, self._relocked = changed, relocked
        channels = model.channels_per_chip
        self.rx_lo_hz = Value(2400000000, self._on_retune)
        self.tx_lo_hz = Value(2450000000, self._on_retune)
        self.calibration = TxCalibration(lambda: float(self.tx_lo_hz))
        self.tracking = RxTracking(lambda: float(self.rx_lo_hz))
        self.fir = Fir(self._on_filter_change)
        self.rx_lo_down, self.tx_lo_down = Value(0, relocked), Value(0, relocked)
        self.rate_hz = 30_720_000
        self.state = Value("fdd", changed)
        self.loopback = Value(0)
        self._self_tests = {name: Value(0, changed) for name in ("bist_tone", "bist_prbs")}
        self.tx_gain_db = [Value(-10.0, changed) for _ in range(channels)]
        self.rx_gain_db = [71.0] * channels
        self.gain_mode = [Value("slow_attack") for _ in range(channels)]
        self._sync_step = 0

    @property
    def sending(self) -> bool:
        return str(self.state) == "fdd" and not float(self.tx_lo_down)

    @property
    def self_testing(self) -> bool:
        """Whether a built-in test signal replaces the transmit data."""
        return any(str(test).split()[0] == "1" for test in self._self_tests.values())

    @property
    def listening(self) -> bool:
        return str(self.state) == "fdd" and not float(self.rx_lo_down)

    @property
    def synchronised(self) -> bool:
        """Whether multichip sync has run since the sample rate was last set."""
        return self._sync_step == SYNC_STEPS

    @property
    def rx_gain_range_db(self) -> tuple[int, int]:
        lo_hz = float(self.rx_lo_hz)
        return (-1, 73) if lo_hz <= 1.3e9 else (-3, 71) if lo_hz <= 4e9 else (-10, 62)

    def device(self, name: str) -> Device:
        """The chip's `ad9361-phy` device."""
        rate = {
            "sampling_frequency": Attribute(lambda: self.rate_hz, self._set_rate),
            "sampling_frequency_available": Attribute(lambda: "[{} 1 {}]".format(*self._rates_hz)),
        }
        tracking = {
            "quadrature_tracking_en": self.tracking.enabled.choice(0, 1),
            "rf_dc_offset_tracking_en": Value(1).choice(0, 1),
            "bb_dc_offset_tracking_en": Value(1).choice(0, 1),
        }
        rx = rate | tracking | self._bandwidth(56_000_000)
        tx = rate | self._bandwidth(40_000_000)
        channels = [
            self._oscillator(0, "RX_LO", self.rx_lo_hz, self.rx_lo_down, 70_000_000),
            self._oscillator(1, "TX_LO", self.tx_lo_hz, self.tx_lo_down, 46_875_001),
            Channel("out", False, {"voltage_filter_fir_en": self.fir.switch()}),
        ]
        for index in range(len(self.gain_mode)):
            channels.append(Channel(f"voltage{index}", False, rx | self._rx_gain(index)))
            channels.append(Channel(f"voltage{index}", True, tx | self._tx_gain(index)))
        attributes = {
            "ensm_mode": self.state.choice("sleep", "wait", "alert", "fdd"),
            "calib_mode": self.calibration.attribute(),
            "filter_fir_config": self.fir.config(),
            "multichip_sync": Attribute(lambda: self._sync_step, self._sync),
            "tx_path_rates": Attribute(self._path_rates),
        }
        debug = {"loopback": self.loopback.choice(0, 1), "direct_reg_access": _registers()}
        debug["bist_tone"] = _numbers(self._self_tests["bist_tone"], 4)  # mode, Hz, dB, mask
        debug["bist_prbs"] = _numbers(self._self_tests["bist_prbs"], 1)
        return Device(name, channels, attributes, debug)

    def _oscillator(self, index: int, name: str, hz: Value, down: Value, low: int) -> Channel:
        limits = (325_000_000, 3_800_000_000) if self._narrow else (low, 6_000_000_000)
        attributes = _ranged("frequency", hz, *limits, _LO_STEP_HZ)
        return Channel(
            f"altvoltage{index}", True, attributes | {"powerdown": down.choice(0, 1)}, name
        )

    def _bandwidth(self, advertised_hz: int) -> Attributes:
        """A write is clamped without an error, on an AD9363 to less than it advertises."""
        held = Value(18_000_000, self._on_filter_change)

        def write(text: str) -> None:
            hz = min(max(int(text), 200_000), 20_000_000 if self._narrow else 56_000_000)
            if hz != float(held):
                held.set(hz)

        return {
            "rf_bandwidth": Attribute(lambda: held, write),
            "rf_bandwidth_available": constant(f"[200000 1 {advertised_hz}]"),
        }

    def _rx_gain(self, index: int) -> Attributes:
        def write(text: str) -> None:
            if str(self.gain_mode[index]) != "manual":
                raise refusal(errno.EOPNOTSUPP)  # pyadi-iio hides this by skipping the write
            self.rx_gain_db[index] = within(int(float(text)), *self.rx_gain_range_db)

        return {
            "gain_control_mode": self.gain_mode[index].choice(*_GAIN_MODES),
            "hardwaregain": Attribute(lambda: f"{self.rx_gain_db[index]:.6f} dB", write),
            "hardwaregain_available": Attribute(lambda: "[{} 1 {}]".format(*self.rx_gain_range_db)),
        }

    def _tx_gain(self, index: int) -> Attributes:
        gain_db = self.tx_gain_db[index]
        return {
            "hardwaregain": Attribute(
                lambda: f"{float(gain_db):.6f} dB",
                # The attenuation is truncated to its step, so the gain may come out higher.
                lambda text: gain_db.set(int(4 * within(float(text), *TX_GAIN_DB)) / 4),
            ),
            "hardwaregain_available": constant("[{:f} 0.250000 {:f}]".format(*TX_GAIN_DB)),
        }

    @property
    def _rates_hz(self) -> tuple[int, int]:
        low, high = self.fir.rates_hz
        return low, min(high, self._model.max_rate_hz)

    def _set_rate(self, text: str) -> None:
        self.rate_hz = int(within(int(text), *self._rates_hz))
        self._sync_step = 0
        self.calibration.on_filter_change()
        self._relocked()

    def _on_filter_change(self) -> None:
        self.calibration.on_filter_change()
        self._changed()

    def _on_retune(self) -> None:
        self.calibration.on_retune()
        self.tracking.on_retune()
        self._relocked()

    def _sync(self, text: str) -> None:
        step = int(text)
        in_turn = step in (0, self._sync_step) and str(self.state) == "alert"
        self._sync_step = step + 1 if in_turn else 0

    def _path_rates(self) -> str:
        stages = {"BBPLL": 32, "DAC": 8, "T2": 4, "T1": 2, "TF": 1, "TXSAMP": 1}
        return " ".join(f"{name}:{self.rate_hz * times}" for name, times in stages.items())


def _ranged(name: str, value: Value, low: int, high: int, step: int = 1) -> Attributes:
    return {name: value.whole(low, high, step), f"{name}_available": constant(f"[{low} 1 {high}]")}


def _numbers(value: Value, count: int) -> Attribute:
    def write(text: str) -> None:
        if len([int(word) for word in text.split()]) != count:
            raise refusal()
        value.set(text)

    return Attribute(lambda: value, write)


def _registers() -> Attribute:
    """Registers that only remember what they were given."""
    held: dict[int, int] = {}
    return register_access(lambda address: held.get(address, 0), held.__setitem__)


def register_access(read: Callable[[int], int], write: Callable[[int, int], None]) -> Attribute:
    """`direct_reg_access`: writing an address selects it, and a value after it is stored there."""
    selected = Value(0)

    def access(text: str) -> None:
        address, *value = (int(word, 0) for word in text.split())
        selected.set(address)
        if value:
            write(address, value[0])

    return Attribute(lambda: hex(read(int(float(selected)))), access)
