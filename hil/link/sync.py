"""Finding a frame in time and frequency."""

from functools import cache, lru_cache

import numpy as np
from scipy import fft, optimize, special

from hil.link.frame import PREAMBLE_PERIOD_BINS, PREAMBLE_SAMPLES, Frame
from hil.link.grid import OCCUPIED
from hil.link.reading import FrameError

_MAX_OFFSET = 0.1  # cycles a sample: 400 kHz at 4 MS/s, past two free-running 25 ppm oscillators
_FALSE_ALARM = 1e-10  # at each lag
_SEARCH_STEPS = 2 * PREAMBLE_SAMPLES  # trial offsets in one cycle a sample
_SEARCH_PORTS = 4
MARGIN_SAMPLES = 8


def capture_samples(frame: Frame) -> int:
    """Enough to hold one whole repetition wherever the capture starts."""
    return 2 * (frame.samples.shape[1] + MARGIN_SAMPLES)


def derotated(samples: np.ndarray, offset: float) -> np.ndarray:
    """`samples` `[rx, n]` without DC and a carrier `offset` in cycles a sample."""
    return (samples - samples.mean(axis=1, keepdims=True)) * _turn(offset, samples.shape[1])


def other_repetition(frame: Frame, samples: np.ndarray, start: int) -> np.ndarray:
    """A second frame `[rx, n]`, joined from what lies after and before the one at `start`."""
    length = frame.samples.shape[1]
    after = samples[:, start + length : MARGIN_SAMPLES + 2 * length]
    return np.hstack([after, samples[:, start - length + after.shape[1] : start]])[:, :length]


def find_arrival(frame: Frame, samples: np.ndarray) -> float:
    """Where the preamble's energy is centred, in samples with a fraction."""
    power = _by_lag(frame, samples)
    start = int(power.argmax()) + MARGIN_SAMPLES
    window = samples[:, start : start + PREAMBLE_SAMPLES]
    if not power.max() > _threshold(frame.tx) * np.vdot(window, window).real:
        start = _best_share(frame, samples, power)
    # The phase slope gives the centroid, which moves less with the channel than the peak does.
    channel = fft.fftshift(frame.preamble_channel(samples, start), axes=1)
    turn = np.vdot(channel[:, :-PREAMBLE_PERIOD_BINS], channel[:, PREAMBLE_PERIOD_BINS:])
    return start - float(np.angle(turn)) * PREAMBLE_SAMPLES / (2 * np.pi * PREAMBLE_PERIOD_BINS)


def find_offset(frame: Frame, samples: np.ndarray) -> float:
    """The carrier offset, in cycles a sample, at which the preamble matches best."""
    samples = samples[np.argsort(samples.var(axis=1))[-_SEARCH_PORTS:]]
    size = _SEARCH_STEPS * fft.next_fast_len(-(-_span(frame) // _SEARCH_STEPS))
    spectrum = _spectrum(frame, derotated(samples, 0.0), size)

    def match(steps: int) -> float:
        shifted = np.roll(spectrum, -steps * size // _SEARCH_STEPS, axis=1)
        return float(_matched_power(frame, shifted).max())

    def mismatch(offset: float) -> float:
        return -float(_by_lag(frame, derotated(samples, offset)).max())

    step, reach = 1 / _SEARCH_STEPS, round(_MAX_OFFSET * _SEARCH_STEPS)
    best = step * max(range(-reach, reach + 1), key=match)
    bounds, options = (best - step, best + step), {"xatol": step / 500}
    return float(optimize.minimize_scalar(mismatch, bounds=bounds, options=options).x)


def _by_lag(frame: Frame, samples: np.ndarray) -> np.ndarray:
    """The received energy that matches the preamble, at each lag within one repetition."""
    return _matched_power(frame, _spectrum(frame, samples, fft.next_fast_len(_span(frame))))


def _best_share(frame: Frame, samples: np.ndarray, power: np.ndarray) -> int:
    """The start of the window with the largest share of matching `power`.

    A spike in the payload can match more energy by chance than the whole preamble has.
    """
    running = np.append(0, (np.abs(samples[:, MARGIN_SAMPLES:]) ** 2).sum(0).cumsum(dtype=float))
    energy = (running[PREAMBLE_SAMPLES:] - running[:-PREAMBLE_SAMPLES])[: len(power)]
    # The floor is far above the transform's rounding, which a silent window would show as a match.
    shares = power / (energy + 1e-9 * energy.max() + np.finfo(float).tiny)
    if not shares.max() > _threshold(frame.tx):
        raise FrameError("lost")
    return int(shares.argmax()) + MARGIN_SAMPLES


def _span(frame: Frame) -> int:
    """The samples within which a whole preamble must lie."""
    return frame.samples.shape[1] + PREAMBLE_SAMPLES


def _spectrum(frame: Frame, samples: np.ndarray, size: int) -> np.ndarray:
    span = samples[:, MARGIN_SAMPLES : MARGIN_SAMPLES + _span(frame)]
    return fft.fft(span.astype(np.complex64), size)


def _matched_power(frame: Frame, spectrum: np.ndarray) -> np.ndarray:
    """The energy `[lags]` that matches any port's preamble, summed over the receive ports."""
    power = np.zeros(frame.samples.shape[1])
    for matched in _matched_filters(frame, spectrum.shape[1]):
        power += (np.abs(fft.ifft(spectrum * matched)[:, : len(power)]) ** 2).sum(axis=0)
    return power


@lru_cache(maxsize=1)
def _matched_filters(frame: Frame, size: int) -> np.ndarray:
    norms = np.linalg.norm(frame.preamble, axis=1)
    templates = frame.preamble[norms > 0] / norms[norms > 0, None]
    return fft.fft(templates.astype(np.complex64), size).conj()


@lru_cache(maxsize=1)
def _turn(offset: float, count: int) -> np.ndarray:
    return np.exp(-2j * np.pi * offset * np.arange(count))


@cache
def _threshold(tx: int) -> float:
    """The share of a window's energy that noise matches by chance: a gamma tail."""
    return float(special.gammainccinv(tx, _FALSE_ALARM)) / (2 * OCCUPIED * PREAMBLE_SAMPLES)
