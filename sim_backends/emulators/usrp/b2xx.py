"""A B2xx's settings, under the paths of UHD's property tree, and its clock.

The ranges and rules are those of UHD's `b200_impl`, `ad936x_manager` and `ad9361_device`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hil.sim_backends.radio import SimRadio

SIDES = ("tx", "rx")
MAX_GAIN_DB = {"tx": 89.75, "rx": 76.0}
_GAIN_STEP_DB = {"tx": 0.25, "rx": 1.0}
_ANTENNAS = {"tx": "TX/RX", "rx": "RX2 TX/RX"}  # the first is the default
_BAND_HZ = (50e6, 6e9)
_SYNTHESISER_STEP_HZ = 80e6 / 8388593 / 2
_MAX_CLOCK_HZ = 61.44e6
_DEAD_DB = -400.0
_ROOT = "/mboards/0"


class RefusalError(Exception):
    """What libuhd raises in its caller."""


@dataclass
class Property:
    """One of the `kind`s of `plugin.cpp`. `write` takes a new value's text and gives the result."""

    kind: str
    value: object = ""
    read: Callable[[], object] | None = None
    write: Callable[[str], object] = str


class B2xx:
    """A board as UHD leaves it on opening. `radio` has its channels from `first_channel` on."""

    def __init__(
        self, radio: SimRadio, channels: int, first_channel: int, has_reference: bool
    ) -> None:
        self.radio, self.first_channel = radio, first_channel
        self.streamed: dict[str, list[int]] = {"tx": [], "rx": []}
        self.rate_hz = radio.spec.sample_rate_hz
        self.lo_hz = dict.fromkeys(SIDES, 100e6)
        self.tunings: list[
            tuple[float, float]
        ] = []  # when each was asked for, and its command time
        self._zero_s = radio.world.elapsed_s()
        self.tree = {
            "name": Property("text", "B210" if channels == 2 else "B200"),
            "eeprom": Property("serial", radio.identity()["serial"]),
            "tick_rate": Property("number", read=lambda: self.tick_rate_hz),
            "time/now": Property("time", read=self.now_s),
            "time/cmd": Property("time", 0.0, write=float),
            "clock_source/value": Property("text", "internal"),
            "clock_source/options": Property("options", "internal external"),
            "sensors/ref_locked": Property("lock", int(has_reference)),
        }
        for side in SIDES:
            self.tree[f"{side}_subdev_spec"] = Property("subdevices", "A:A A:B"[: 4 * channels - 1])
            self.tree[f"{side}_codecs/A/gains"] = Property("folder")
            for channel in range(channels):
                self._add_chain(side, channel)
        self._channels = channels
        self.radio.tune(self.lo_hz["rx"], self.lo_hz["tx"])

    @property
    def tick_rate_hz(self) -> float:
        """The automatic master clock: the greatest power-of-two multiple of the rate, but not 2."""
        most_hz = _MAX_CLOCK_HZ / max(1, *map(len, self.streamed.values()))
        multiple = 2 ** int(math.log2(max(most_hz / self.rate_hz, 1)))
        return float(self.rate_hz * (1 if multiple == 2 else multiple))

    def now_s(self) -> float:
        """The board's own time."""
        return self.radio.world.elapsed_s() - self._zero_s

    def on_tick_s(self, time_s: float) -> float:
        """The nearest tick of the master clock."""
        return round(time_s * self.tick_rate_hz) / self.tick_rate_hz

    def in_world_s(self, time_s: float) -> float:
        """A time of the board's, as one of the simulated world's."""
        return time_s + self._zero_s

    def description(self) -> str:
        """A line for each property: its kind, its path and its first value."""
        return "".join(f"{p.kind} {_ROOT}/{path} {p.value}\n" for path, p in self.tree.items())

    def get(self, path: str) -> object:
        found = self.tree[path.removeprefix(f"{_ROOT}/")]
        return found.read() if found.read else found.value

    def set(self, path: str, text: str) -> None:
        found = self.tree[path.removeprefix(f"{_ROOT}/")]
        found.value = found.write(text)

    def stream(self, side: str, channels: list[int]) -> None:
        """Give `side` a streamer."""
        if max(channels) >= self._channels:
            raise RefusalError(f"there is no channel {max(channels)}")
        if self.rate_hz * len(channels) > _MAX_CLOCK_HZ:
            raise RefusalError("the sample rate exceeds the master clock's limit for two channels")
        self.streamed[side] = channels
        if sum(map(len, self.streamed.values())) == 3:
            raise RefusalError("a B210 cannot run three chains")

    def gain_db(self, side: str, channel: int) -> float:
        """A chain's gain, as UHD counts it."""
        return float(f"{self.tree[f'{_frontend(side, channel)}/gains/PGA/value'].value}")

    def radio_gains_db(self, side: str) -> np.ndarray:
        """The gains `[channels, 1]` of the simulated radio, which counts down from full power."""
        channels = self.first_channel + np.arange(getattr(self.radio.spec, side))
        top_db = MAX_GAIN_DB[side] if side == "tx" else 0.0
        gains_db = [
            self.gain_db(side, one) - top_db if one in self.streamed[side] else _DEAD_DB
            for one in channels
        ]
        return np.reshape(gains_db, (-1, 1))

    def mixed(self, side: str, samples: np.ndarray, since: int) -> np.ndarray:
        """`samples` through the digital mixers, whose phase was 0 `since` samples before them."""
        paths = [f"{side}_dsps/{channel}/freq/value" for channel in self.streamed[side]]
        shifts_hz = [float(f"{self.tree[path].value}") for path in paths]
        if not any(shifts_hz):
            return samples
        times_s = (since + np.arange(samples.shape[1])) / self.rate_hz
        return np.asarray(samples * np.exp(2j * np.pi * np.outer(shifts_hz, times_s)))

    def _add_chain(self, side: str, channel: int) -> None:
        def gain(text: str) -> float:
            return float(np.clip(float(text), 0, MAX_GAIN_DB[side]))

        frontend = {
            "name": Property("text", f"FE-{side.upper()}{channel + 1}"),
            "antenna/value": Property("text", _ANTENNAS[side].split()[0]),
            "antenna/options": Property("options", _ANTENNAS[side]),
            "bandwidth/value": Property("number", 56e6, write=float),
            "freq/range": Property("range", "{} {} 0".format(*_BAND_HZ)),
            "freq/value": Property(
                "number", "", lambda: self.lo_hz[side], partial(self._tune, side)
            ),
            "gains/PGA/range": Property("range", f"0 {MAX_GAIN_DB[side]} {_GAIN_STEP_DB[side]}"),
            "gains/PGA/value": Property("number", 0.0, write=gain),
            "sensors/lo_locked": Property("lock", 1),
        }
        if side == "rx":
            frontend["iq_balance/enable"] = Property("flag", "1")
        dsp = {
            "rate/value": Property("number", "", lambda: self.rate_hz, self._set_rate),
            "freq/value": Property("number", 0.0, write=float),
            "freq/range": Property("range", "-16e6 16e6 0"),
        }
        self.tree |= {f"{_frontend(side, channel)}/{key}": one for key, one in frontend.items()}
        self.tree |= {f"{side}_dsps/{channel}/{key}": one for key, one in dsp.items()}

    def _set_rate(self, text: str) -> None:
        if float(text) > _MAX_CLOCK_HZ:
            raise RefusalError("the sample rate exceeds the master clock's limit")
        self.rate_hz = float(text)
        self.radio.spec = self.radio.spec.model_copy(update={"sample_rate_hz": self.rate_hz})

    def _tune(self, side: str, text: str) -> None:
        """Both channels of a side share a synthesiser. One that moves has a new phase."""
        self.tunings.append((self.now_s(), float(f"{self.tree['time/cmd'].value}")))
        lo_hz = round(float(text) / _SYNTHESISER_STEP_HZ) * _SYNTHESISER_STEP_HZ
        if lo_hz != self.lo_hz[side]:
            self.lo_hz[side] = lo_hz
            self.radio.tune(self.lo_hz["rx"], self.lo_hz["tx"])


def _frontend(side: str, channel: int) -> str:
    return f"dboards/A/{side}_frontends/{'AB'[channel]}"
