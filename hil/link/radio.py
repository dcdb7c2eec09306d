"""The link between a transmitting and a receiving radio."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from drivers.contracts import Clock, Radio
from drivers.errors import RunError
from hil.bench.file import LinkTable
from hil.link import sync
from hil.link.frame import Frame
from hil.link.grid import Grid
from hil.link.reading import Coherence, FrameError, Reading
from hil.link.receiver import Demodulated
from hil.link.timing import SampleClock

T = TypeVar("T")

# Uneven pauses between the captures that lock on, so that no carrier offset aliases onto another.
_LOCK_PAUSES_S = 0.0005 * 1.35 ** np.arange(16)
_COHERENT_RAD = 0.25  # three captures in four must be this close to the predicted phase
NO_PHASE = (
    "the transmitter and the receiver hold no common phase, so this bench measures only power. "
    "Use one device for both, share a clock, or cable the transmitter to a spare receive channel "
    "and set antennas.reference_channel"
)


class RadioLink:
    """Exchanges frames, and keeps their timing and phase comparable from capture to capture.

    With a shared clock the carrier's phase follows from the time of the capture. With a reference
    channel it is read from that channel. With neither, only magnitudes mean anything.
    """

    def __init__(
        self,
        transmitter: Radio,
        receiver: Radio,
        grid: Grid,
        settings: LinkTable,
        clock: Clock,
        reference_channel: bool,
    ) -> None:
        self._transmitter, self._receiver = transmitter, receiver
        self._grid, self._settings, self._clock = grid, settings, clock
        self._cabled = reference_channel
        self._sync_ports = slice(-1, None) if reference_channel else slice(None)
        self.coherence: Coherence = "reference channel" if reference_channel else "none"
        self.offset_hz = 0.0
        self.phase_jitter_rad = 0.0  # left after the offset is taken out, when locking on
        self.peak = 0.0  # of the last capture, in full scales
        self.counts: Counter[str] = Counter()  # captures, and faults by name
        self._sample_clock = SampleClock(0.0)
        self._epoch_s = clock.now_s()
        self._on_air: Frame | None = None
        self._frames = 0

    def mute(self) -> None:
        """Take the frame off the air."""
        self._on_air = None
        self._transmitter.mute()

    def acquire(self) -> None:
        """Find the carrier offset, then test whether it predicts the phase of later captures."""
        self._epoch_s = self._clock.now_s()

        def search(frame: Frame, samples: np.ndarray, _: float) -> None:
            offset = sync.find_offset(frame, samples[self._sync_ports])
            self.offset_hz = offset * self._grid.sample_rate_hz
            self._track(frame, samples)

        def keep(frame: Frame, samples: np.ndarray, time_s: float) -> None:
            self._checked(self._track(frame, samples).reading(time_s))
            offsets_hz.append(self.offset_hz)
            captures.append((frame, samples, time_s))

        captures: list[tuple[Frame, np.ndarray, float]] = []
        offsets_hz: list[float] = []
        self._attempt(None, search)
        for pause_s in _LOCK_PAUSES_S:
            self._clock.sleep(pause_s)
            self._attempt(None, keep)
        self.offset_hz = float(np.median(offsets_hz))
        if not self._cabled:
            self._lock(captures, max(30.0, 2 * float(np.std(offsets_hz))))

    def exchange(self, symbols: np.ndarray | None = None) -> Reading:
        """Sound the channel, and send `symbols` `[uses, tones, tx]` if there are any."""
        if symbols is not None and self.coherence == "none":
            raise RunError(NO_PHASE)
        return self._attempt(symbols, self._read)

    def _attempt(
        self, symbols: np.ndarray | None, read: Callable[[Frame, np.ndarray, float], T]
    ) -> T:
        """Capture until `read` accepts a frame. A clipped one is sent again 6 dB lower."""
        frame = self._on_air
        if symbols is not None or frame is None or frame.uses or frame.gain < 1:
            frame = self._send(symbols, 1.0)
        for retries_left in range(self._settings.retries, -1, -1):
            before_s = self._clock.now_s()
            capture = self._receiver.capture(sync.capture_samples(frame))
            self.counts["captures"] += 1
            self.peak = capture.peak
            try:
                if capture.overflow or capture.clipped:
                    raise FrameError("clipped" if capture.clipped else "overflow")
                time_s = before_s if capture.time_s is None else capture.time_s
                return read(frame, capture.samples, time_s)
            except FrameError as error:
                self.counts[error.fault] += 1
                if not retries_left:
                    raise
                if error.fault in ("clipped", "lost"):
                    frame = self._send(symbols, frame.gain / (2 if capture.clipped else 1))
        raise AssertionError("the last attempt returns or raises")

    def _send(self, symbols: np.ndarray | None, gain: float) -> Frame:
        if symbols is None:
            symbols = np.zeros((0, self._grid.tones, self._transmitter.spec.tx))
        self._frames += 1
        self._on_air = None
        frame = Frame(self._grid, symbols, self._settings.pilot_symbols, self._frames, gain)
        self._transmitter.transmit(frame.samples)
        self._on_air = frame
        return frame

    def _read(self, frame: Frame, samples: np.ndarray, time_s: float) -> Reading:
        if self.coherence == "shared clock":
            return self._checked(self._predicted(frame, samples, time_s))
        return self._checked(self._track(frame, samples).reading(time_s))

    def _predicted(self, frame: Frame, samples: np.ndarray, time_s: float) -> Reading:
        """Read a frame whose carrier phase and sample timing follow from the lock."""
        samples = sync.derotated(samples, self.offset_hz / self._grid.sample_rate_hz)
        start = self._sample_clock.start(frame, samples, sync.find_arrival(frame, samples))
        carrier = np.exp(2j * np.pi * self.offset_hz * (time_s - self._epoch_s))
        return Demodulated.of(frame, samples, start).reading(time_s).divided(carrier)

    def _track(self, frame: Frame, samples: np.ndarray) -> Demodulated:
        """Demodulate a frame by its own pilots, and follow the carrier offset."""
        rate_hz, ports = self._grid.sample_rate_hz, self._sync_ports
        turned = sync.derotated(samples, self.offset_hz / rate_hz)
        start = round(sync.find_arrival(frame, turned[ports]))
        self.offset_hz += Demodulated.of(frame, turned, start).offset(ports) * rate_hz
        turned = sync.derotated(samples, self.offset_hz / rate_hz)
        return Demodulated.of(frame, turned, start).straightened(ports)

    def _checked(self, reading: Reading) -> Reading:
        """Refer a reading to the reference channel, if any, and refuse a weak one."""
        if self._cabled:
            reading = reading.divided(np.exp(1j * np.angle(reading.response[:, -1, 0])))
            reading = replace(
                reading,
                response=reading.response[:, :-1],
                symbols=reading.symbols[..., :-1],
                noise_power=reading.noise_power[:-1],
            )
        floor = reading.noise_power.mean() * 10 ** (self._settings.min_snr_db / 10)
        if np.mean(np.abs(reading.response) ** 2) < floor:
            raise FrameError("weak")
        return reading

    def _lock(self, captures: list[tuple[Frame, np.ndarray, float]], within_hz: float) -> None:
        """Refine the offset over the whole series, and judge whether the phase follows it."""
        frame, samples, _ = captures[0]
        turned = sync.derotated(samples, self.offset_hz / self._grid.sample_rate_hz)
        arrival = sync.find_arrival(frame, turned)
        self._sample_clock = SampleClock(arrival)
        self.coherence = "none"
        try:
            readings = [self._predicted(*capture) for capture in captures]
        except FrameError:
            return  # the offset itself wanders
        times_s = np.array([reading.time_s for reading in readings]) - self._epoch_s
        phasors = np.sign([np.vdot(readings[0].response, reading.response) for reading in readings])
        shift_hz, step_hz = 0.0, 0.1 / np.ptp(times_s)
        for reach_hz, steps in ((within_hz, int(2 * within_hz / step_hz) + 2), (step_hz, 2001)):
            trials_hz = shift_hz + np.linspace(-reach_hz, reach_hz, steps)
            sums = np.exp(-2j * np.pi * np.outer(trials_hz, times_s)) @ phasors
            shift_hz = float(trials_hz[np.abs(sums).argmax()])
        left = phasors * np.exp(-2j * np.pi * shift_hz * times_s)
        self.phase_jitter_rad = float(np.quantile(np.abs(np.angle(left / left.sum())), 0.75))
        if self.phase_jitter_rad < _COHERENT_RAD:
            self.coherence = "shared clock"
            self.offset_hz += shift_hz
            self._sample_clock = SampleClock(arrival)  # so that one state does not outvote others
