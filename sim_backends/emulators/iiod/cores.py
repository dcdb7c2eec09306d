"""The FPGA's data cores: what feeds the DACs, and the queue of blocks behind the ADCs."""

import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hil.sim_backends.emulators.iiod.tree import Attribute, Channel, Value, within
from hil.sim_backends.radio import Scene

STATUS_REGISTER = 0x80000088
OVERFLOW, UNDERFLOW = 4, 1
DDS_PERIOD = 4096  # samples; a tone's frequency is rounded to fit
_TX_FULL_SCALE = 2**15


class Dds:
    """The tone generators of `channels` DACs, two on each of I and Q.

    They feed the DACs whenever `selected`, and closing a transmit buffer selects them.
    """

    def __init__(self, channels: int, changed: Callable[[], None]) -> None:
        self.selected = Value(1, changed)
        self._tones = {
            place: (Value(1_000_000, changed), Value(0.0, changed), Value(0, changed))
            for place in itertools.product(range(channels), "IQ", (1, 2))
        }
        self._channels = channels

    def channels(self) -> list[Channel]:
        return [
            Channel(
                f"altvoltage{index}",
                True,
                {
                    "raw": self.selected.choice(0, 1),
                    "frequency": hz.whole(0, 30_720_000),
                    "scale": _fraction(scale),
                    "phase": phase.whole(0, 360_000),
                },
                f"TX{port + 1}_{arm}_F{tone}",
            )
            for index, ((port, arm, tone), (hz, scale, phase)) in enumerate(self._tones.items())
        ]

    @property
    def sounding(self) -> bool:
        return bool(float(self.selected)) and any(float(s) for _, s, _ in self._tones.values())

    def samples(self, rate_hz: float) -> np.ndarray:
        """One period `[channels, n]`, in full scales."""
        samples = np.zeros((self._channels, DDS_PERIOD), complex)
        for (port, arm, _), (hz, scale, millidegrees) in self._tones.items():
            cycles = round(float(hz) / rate_hz * DDS_PERIOD) * np.arange(DDS_PERIOD) / DDS_PERIOD
            wave = float(scale) * np.sin(2 * np.pi * (cycles + float(millidegrees) / 360_000))
            samples[port] += wave * (1j if arm == "Q" else 1) * float(self.selected)
        return samples


def _fraction(value: Value) -> Attribute:
    return Attribute(lambda: f"{float(value):.6f}", lambda t: value.set(within(float(t), 0, 1)))


@dataclass
class TxBuffer:
    """An open transmit buffer. `lanes` are its scan indices: I0, Q0, I1, Q1, ..."""

    lanes: list[int]
    cyclic: bool
    samples: np.ndarray | None = None  # [channels, n]
    until_s: float = math.inf

    def load(self, data: bytes, channels: int, now_s: float, rate_hz: float) -> None:
        """Queue interleaved int16 `data`. The DMA moves whole 8-byte words; the DAC has 12 bits."""
        words = np.frombuffer(data[: len(data) // 8 * 8], "<i2").reshape(-1, len(self.lanes))
        arms = np.zeros((len(words), 2 * channels))
        arms[:, self.lanes] = (words & ~0xF) / _TX_FULL_SCALE
        if not self.cyclic:
            begins_s = now_s if self.samples is None else max(now_s, self.until_s)
            self.until_s = begins_s + len(words) / rate_hz
        self.samples = arms.view(complex).T


class RxBuffer:
    """An open receive buffer: the kernel's queue of `depth` blocks of `count` samples.

    Every block is filled as soon as the buffer opens, with the `scene` of that moment. One is
    filled again only after the client has moved on from it.
    """

    def __init__(
        self, lanes: list[int], count: int, depth: int, rate_hz: float, scene: Scene | None
    ) -> None:
        self.lanes, self.count = lanes, count
        self.duration_s = count / rate_hz
        self._rate_hz = rate_hz
        self._queue = deque((scene, index * count) for index in range(depth))
        self._end = depth * count  # the stream position at which the queue runs out
        self._start_s: float | None = None

    def dry(self, now_s: float) -> bool:
        """Whether samples have arrived with no block to hold them."""
        return self._start_s is not None and now_s > self._start_s + self._end / self._rate_hz

    def take(
        self, now_s: float, look: Callable[[], Scene | None]
    ) -> tuple[Scene | None, float, int]:
        """The oldest block's scene, start time and position in the stream."""
        if self._start_s is None:
            self._start_s = now_s
        else:
            position = max(self._end, round((now_s - self._start_s) * self._rate_hz))
            self._queue.append((look(), position))
            self._end = position + self.count
        scene, position = self._queue.popleft()
        return scene, self._start_s + position / self._rate_hz, position
