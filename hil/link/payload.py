"""Checking that a payload arrived as its pilots predict.

What was sent serves as a checksum does. It can reject a burst, and never corrects a symbol.
"""

import numpy as np
from scipy import special

from hil.link.frame import Frame
from hil.link.reading import Reading

_DISTORTION = 0.02  # of the signal's power, over a long stretch of symbols
_PEAK_DISTORTION = 0.2  # more, in a single symbol or tone, since phase noise has peaks
_FAINTEST = 0.01  # of the pilots' power: quieter symbols still carry their neighbours' leakage
_NOISE_MARGIN = 1.5  # a receiver's noise is not quite the same on the tones as between them
_FALSE_ALARM = 1e-9
_STRETCH_GROWTH = 8


def through(response: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    """`symbols` `[uses, tones, tx]` after `response` `[tones, rx, tx]`: `[uses, tones, rx]`."""
    return (symbols.transpose(1, 0, 2) @ response.mT).transpose(1, 0, 2)


def is_intact(frame: Frame, reading: Reading, quiet: np.ndarray) -> bool:
    """Whether every tone and every stretch of the payload is within noise and mild distortion.

    `quiet` `[rx, symbols, bins]` is the power in the frame's empty bins.
    """
    pilots, tones = frame.blocks * frame.tx, frame.grid.tones
    sent = frame.sent[pilots:-pilots]
    error = np.abs(reading.symbols - through(reading.response, sent)) ** 2
    gain, drive = np.abs(reading.response) ** 2, (np.abs(sent) ** 2).sum(axis=2, keepdims=True)
    # Not the power that arrives: ports that cancel in the air leave their errors behind.
    signal = np.maximum(drive, _FAINTEST) * gain.mean(axis=2)
    signal = np.maximum(signal, signal.mean(axis=(0, 1)))
    noise = _NOISE_MARGIN * np.minimum(reading.noise_power, _noise_at_pilots(quiet, pilots))
    # The response's own error is the same in every symbol, so no stretch averages it away.
    misread = noise * drive / (2 * frame.blocks)

    allowed = _PEAK_DISTORTION * signal + noise * _by_chance(frame.uses) + misread * _by_chance(1)
    if not (error.sum(axis=0) <= allowed.sum(axis=0)).all():
        return False
    excess = (error - misread.max(axis=1, keepdims=True) * _by_chance(tones)).mean(axis=1)
    sums = np.pad(np.cumsum([excess, signal.mean(axis=1)], axis=1), ((0, 0), (1, 0), (0, 0)))
    length = 1
    while True:
        errors, signals = (sums[:, length:] - sums[:, :-length]) / length
        share = _DISTORTION + _PEAK_DISTORTION / length**0.75
        if not (errors <= share * signals + noise * _by_chance(length * tones)).all():
            return False
        if length == frame.uses:
            return True
        length = min(length * _STRETCH_GROWTH, frame.uses)


def _noise_at_pilots(quiet: np.ndarray, pilots: int) -> np.ndarray:
    """The most noise `[rx]` that the quieter end allows. Whatever spoils a payload adds more."""
    head, tail = (end.sum(axis=(1, 2)) for end in (quiet[:, :pilots], quiet[:, -pilots:]))
    return np.minimum(head, tail) / special.gammaincinv(pilots * quiet.shape[2], _FALSE_ALARM)


def _by_chance(values: int) -> float:
    """How far above its mean the power of so many noisy `values` may lie."""
    return float(special.gammainccinv(values, _FALSE_ALARM)) / values
