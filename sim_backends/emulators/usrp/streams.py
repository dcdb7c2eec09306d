"""A B2xx's two streams, after `new_tx_control.v` and `new_rx_control.v` of its FPGA.

The caller holds the bench's lock, and no method waits. Times are the board's own.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft

from hil.sim_backends.emulators.usrp.b2xx import B2xx, RefusalError
from hil.sim_backends.radio import Scene, SimRadio

# The values of UHD's `async_metadata_t::event_code_t` and `rx_metadata_t::error_code_t`.
BURST_ACK, UNDERFLOW, TIME_ERROR = 1, 2, 8
NO_ERROR, TIMEOUT, LATE_COMMAND, OVERFLOW = 0, 1, 2, 8

Strikes = Callable[[str], bool]  # whether the named fault happens at this chance
_EDGE_SAMPLES = 64  # around a capture, for the echoes
_HISTORY_S = 2.0

_transmitters: "weakref.WeakValueDictionary[int, Transmitter]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class _Block:
    start_s: float  # in the simulated world
    end_s: float
    samples: np.ndarray  # on the simulated radio's channels
    gains_db: np.ndarray


class Transmitter:
    """Plays each burst from its time, and reports how that went."""

    def __init__(self, board: B2xx, buffer_s: float, strikes: Strikes) -> None:
        self.drops_rest = False  # of a broken burst: the policy `next_burst`
        self.starts_s: list[float] = []  # of every burst with a signal
        self._board, self._buffer_s, self._strikes = board, buffer_s, strikes
        self._blocks: deque[_Block] = deque()
        self._reports: deque[tuple[int, float, int]] = deque()  # code, time, channel
        self._state, self._start_s, self._end_s, self._played = "idle", 0.0, 0.0, 0
        self._emitted: _Block | None = None
        _transmitters[id(board.radio)] = self

    def room_at_s(self) -> float:
        """When the buffer takes more."""
        queued = self._state != "broken" and self._played / self._board.rate_hz > self._buffer_s
        return self._end_s - self._buffer_s if queued else 0.0

    def send(self, samples: np.ndarray, time_s: float | None, last: bool) -> None:
        """Queue `samples` `[channels, n]`. With no time, a burst starts on the next tick."""
        board, now_s = self._board, self._advance()
        if self._state == "idle":
            free_s = max(now_s, self._end_s)
            if time_s is not None and (time_s < free_s or self._strikes("late_burst")):
                self._break(TIME_ERROR, now_s)
                self._state = "broken"  # UHD times every packet of the call, so each one is late
            else:
                self._state, self._played = "running", 0
                self._start_s = self._end_s = board.on_tick_s(free_s if time_s is None else time_s)
                if samples.any():
                    self.starts_s.append(self._start_s)
        if self._state == "running":
            starved = bool(samples.any()) and self._strikes("underflow")
            self._play(samples[:, : samples.shape[1] * 3 // 4] if starved else samples)
            if starved:
                self._break(UNDERFLOW, self._end_s)
            elif last:
                self._report(BURST_ACK, self._end_s)
        if last or (self._state == "broken" and not self.drops_rest):
            self._state = "idle"

    def report_at_s(self) -> float:
        """When the next report is due."""
        self._advance()
        if self._reports:
            return self._reports[0][1]
        return self._end_s if self._state == "running" else math.inf

    def report(self) -> tuple[int, float, int] | None:
        """The next report, if it is due: its code, time and channel."""
        now_s = self._advance()
        return self._reports.popleft() if self._reports and self._reports[0][1] <= now_s else None

    def scene(self, receiver: SimRadio, start_s: float, count: int) -> tuple[Scene | None, int]:
        """What `receiver` gets of `count` samples from a time in the world, and their position."""
        radio, rate_hz = self._board.radio, self._board.rate_hz
        length = fft.next_fast_len(count + 2 * _EDGE_SAMPLES)
        start_s -= _EDGE_SAMPLES / rate_hz
        window, fraction = np.zeros((radio.spec.tx, length), complex), None
        for block in self._blocks:
            offset = round(exact := (block.start_s - start_s) * rate_hz)
            part = block.samples[:, max(-offset, 0) : max(length - offset, 0)]
            if part.any():
                window[:, max(offset, 0) :][:, : part.shape[1]] = part
                fraction, radio.tx_gain_db = exact - offset, block.gains_db
        if fraction is None:
            return None, 0
        if abs(fraction) > 1e-3:
            window = fft.ifft(
                fft.fft(window) * np.exp(-2j * np.pi * fft.fftfreq(length) * fraction)
            )
        radio.emit(window)
        scene = receiver.look()
        radio.emit(window[:, :1], self._blocks[-1].end_s)
        self._emitted = None
        # The simulated radio turns its buffer as two clocks slide apart, but this one has ends.
        ppm = radio.world.effects.radio.clock_error_ppm * (receiver is not radio)
        return scene, _EDGE_SAMPLES + round(ppm * 1e-6 * rate_hz * radio.world.elapsed_s())

    def _advance(self) -> float:
        now_s = self._board.now_s()
        if self._state == "running" and now_s > self._end_s:
            self._break(UNDERFLOW, self._end_s)
            self._state = "broken" if self.drops_rest else "idle"
        return now_s

    def _break(self, code: int, time_s: float) -> None:
        self._state = "broken"
        self._report(code, time_s)

    def _report(self, code: int, time_s: float) -> None:
        self._reports.extend((code, time_s, channel) for channel in self._board.streamed["tx"])

    def _play(self, samples: np.ndarray) -> None:
        board, radio, count = self._board, self._board.radio, samples.shape[1]
        wired = np.zeros((board.first_channel + max(radio.spec.tx, 2), count), np.complex64)
        wired[board.streamed["tx"]] = board.mixed("tx", samples, self._played)
        wired = wired[board.first_channel :][: radio.spec.tx]
        start_s, self._played = board.in_world_s(self._end_s), self._played + count
        self._end_s = self._start_s + self._played / board.rate_hz
        if not wired.any():
            return
        block = _Block(start_s, board.in_world_s(self._end_s), wired, board.radio_gains_db("tx"))
        self._blocks.append(block)
        while self._blocks[0].end_s < start_s - _HISTORY_S:
            self._blocks.popleft()
        self._show(block)

    def _show(self, block: _Block) -> None:
        """Let the simulated radio repeat the latest block, for a receiver that is no USRP."""
        radio, shown = self._board.radio, self._emitted
        radio.tx_gain_db, self._emitted = block.gains_db, block
        if shown and np.array_equal(shown.samples, block.samples):
            radio._until_s = block.end_s
        else:  # a board that listens to itself has no other receiver
            samples = block.samples[:, :1] if self._board.streamed["rx"] else _period(block.samples)
            radio.emit(samples.astype(complex), block.end_s)


def _period(samples: np.ndarray) -> np.ndarray:
    """The shortest part that `samples` repeat. The room's work grows with a buffer's length."""
    count = samples.shape[1]
    lengths = np.arange(1, count // 2 + 1)
    for length in lengths[count % lengths == 0]:
        if (
            samples[0, length] == samples[0, 0]
            and (samples[:, length:] == samples[:, :-length]).all()
        ):
            return samples[:, :length]
    return samples


class Receiver:
    """Takes the samples that a stream command asks for."""

    def __init__(self, board: B2xx, strikes: Strikes) -> None:
        self._board, self._strikes = board, strikes
        self._commands: deque[tuple[float, int]] = deque()  # the start, and 0 samples if late
        self._packets: deque[tuple[int, float, np.ndarray]] = deque()  # code, time, samples

    def command(self, mode: str, count: int, time_s: float | None) -> None:
        """Queue a command. `mode` is the letter of UHD's `stream_mode_t`."""
        board, now_s = self._board, self._board.now_s()
        if mode == "d" and time_s is not None and (time_s < now_s or self._strikes("late_capture")):
            self._commands.append((now_s, 0))
        elif mode == "d":
            self._commands.append((board.on_tick_s(now_s if time_s is None else time_s), count))
        elif mode != "o":  # a stop waits behind the other commands, and so ends none of them
            raise RefusalError("the emulator takes only a number of samples at a time")

    def ready_at_s(self) -> float:
        """When `receive` has something to give."""
        if self._packets or not self._commands:
            return 0.0 if self._packets else math.inf
        start_s, count = self._commands[0]
        return start_s + count / self._board.rate_hz

    def receive(self, most: int) -> tuple[int, float, np.ndarray]:
        """An error code, a time and up to `most` samples `[channels, n]`."""
        if self.ready_at_s() > self._board.now_s():
            return TIMEOUT, 0.0, np.zeros((0, 0))
        if not self._packets:
            self._run(*self._commands.popleft())
        code, time_s, samples = self._packets.popleft()
        if samples.shape[1] > most:
            self._packets.appendleft((code, time_s + most / self._board.rate_hz, samples[:, most:]))
        return code, time_s, samples[:, :most]

    def _run(self, start_s: float, count: int) -> None:
        board, nothing = self._board, np.zeros((0, 0))
        if not count:
            self._packets.append((LATE_COMMAND, start_s, nothing))
            return
        samples = board.mixed("rx", self._heard(board.in_world_s(start_s), count), 0)
        kept = count * 3 // 4 if self._strikes("overflow") else count
        # The stamp is that of the first sample out of the filters, not that of the command.
        stamp_s = start_s + 1 / board.rate_hz
        self._packets.append((NO_ERROR, stamp_s, samples[:, :kept]))
        if kept < count:
            self._packets.append((OVERFLOW, stamp_s + kept / board.rate_hz, nothing))

    def _heard(self, start_s: float, count: int) -> np.ndarray:
        board, radio = self._board, self._board.radio
        wired = np.zeros((board.first_channel + max(radio.spec.rx, 2), count), complex)
        if radio.spec.rx:
            if transmitter := _transmitters.get(id(radio.world.transmitter)):
                scene, position = transmitter.scene(radio, start_s, count)
            else:
                scene, position = radio.look(), round(start_s * board.rate_hz)
            radio.rx_gain_db = board.radio_gains_db("rx")
            field = radio.field(scene, count, start_s, position)
            wired[board.first_channel :][: radio.spec.rx] = radio.digitise(field)
        return wired[board.streamed["rx"]]
