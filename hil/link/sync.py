"""Finding a frame in time and frequency."""

from functools import cache

import numpy as np
from scipy import fft, optimize, special

from hil.link.frame import PREAMBLE_PERIOD_BINS, PREAMBLE_SAMPLES, Frame
from hil.link.grid import OCCUPIED
from hil.link.reading import FrameError

_MAX_OFFSET = 0.1  # cycles a sample: 400 kHz at 4 MS/s, past two free-running 25 ppm oscillators
_FALSE_ALARM = 1e-10  # at each lag
MARGIN_SAMPLES = 8


def capture_samples(frame: Frame) -> int:
    """Enough to hold one whole repetition wherever the capture starts."""
    return 2 * (frame.samples.shape[1] + MARGIN_SAMPLES)


def derotated(samples: np.ndarray, offset: float) -> np.ndarray:
    """`samples` `[rx, n]` without DC and a carrier `offset` in cycles a sample."""
    turn = np.exp(-2j * np.pi * offset * np.arange(samples.shape[1]))
    return (samples - samples.mean(axis=1, keepdims=True)) * turn


def find_arrival(frame: Frame, samples: np.ndarray) -> float:
    """Where the preamble's energy is centred, in samples with a fraction."""
    start, power = _correlate(frame, samples)
    window = samples[:, start : start + PREAMBLE_SAMPLES]
    if not power > _threshold(frame.tx) * np.vdot(window, window).real:
        raise FrameError("lost")
    # The phase slope gives the centroid, which moves less with the channel than the peak does.
    channel = fft.fftshift(frame.preamble_channel(samples, start), axes=1)
    turn = np.vdot(channel[:, :-PREAMBLE_PERIOD_BINS], channel[:, PREAMBLE_PERIOD_BINS:])
    return start - float(np.angle(turn)) * PREAMBLE_SAMPLES / (2 * np.pi * PREAMBLE_PERIOD_BINS)


def find_offset(frame: Frame, samples: np.ndarray) -> float:
    """The carrier offset, in cycles a sample, at which the preamble matches best."""

    def mismatch(offset: float) -> float:
        return -_correlate(frame, derotated(samples, offset))[1]

    step = 0.5 / PREAMBLE_SAMPLES
    best = min(np.arange(-_MAX_OFFSET, _MAX_OFFSET, step), key=mismatch)
    bounds, options = (best - step, best + step), {"xatol": step / 500}
    return float(optimize.minimize_scalar(mismatch, bounds=bounds, options=options).x)


def _correlate(frame: Frame, samples: np.ndarray) -> tuple[int, float]:
    """The best lag within one repetition, and the received energy that matches there."""
    lags = frame.samples.shape[1]
    span = samples[:, MARGIN_SAMPLES : MARGIN_SAMPLES + lags + PREAMBLE_SAMPLES]
    size = fft.next_fast_len(span.shape[1])
    spectrum = fft.fft(span.astype(np.complex64), size)
    power = np.zeros(lags)
    for template in frame.preamble:
        if norm := np.linalg.norm(template):
            matched = fft.fft((template / norm).astype(np.complex64), size).conj()
            power += (np.abs(fft.ifft(spectrum * matched)[:, :lags]) ** 2).sum(axis=0)
    return int(power.argmax()) + MARGIN_SAMPLES, float(power.max())


@cache
def _threshold(tx: int) -> float:
    """The share of a window's energy that noise matches by chance: a gamma tail."""
    return float(special.gammainccinv(tx, _FALSE_ALARM)) / (2 * OCCUPIED * PREAMBLE_SAMPLES)
