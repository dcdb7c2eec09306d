"""Matching a bench to its twin, port by port, after the radios have opened with new phases."""

from dataclasses import dataclass

import numpy as np

_ITERATIONS = 30


@dataclass(frozen=True)
class Anchor:
    """The bench's response is `rx[tone, r] * twin * tx[tone, t]`.

    A gain for each port on each tone covers every chain's gain, phase and delay, and the difference
    between an analyzer's cables and the radio's. No `tx` is below 1, so undoing it adds no power.
    """

    rx: np.ndarray
    tx: np.ndarray

    @property
    def gains(self) -> np.ndarray:
        """`[tones, rx, tx]`."""
        return self.rx[:, :, None] * self.tx[:, None]


def find_anchor(predicted: np.ndarray, measured: np.ndarray) -> Anchor:
    """The port gains that carry `predicted` onto `measured`, both `[n, tones, rx, tx]`.

    Each response's mean is set aside: leakage and cables make the static path an instrument's own.
    """
    predicted, measured = (x.astype(complex) - x.mean(0) for x in (predicted, measured))
    overlap, weight = (predicted.conj() * measured).sum(0), (np.abs(predicted) ** 2).sum(0)
    tx = np.linalg.svd(overlap).Vh[:, 0]
    for _ in range(_ITERATIONS):
        rx = (overlap * tx.conj()[:, None]).sum(2) / (weight * np.abs(tx[:, None]) ** 2).sum(2)
        tx = (overlap * rx.conj()[..., None]).sum(1) / (weight * np.abs(rx[..., None]) ** 2).sum(1)
    # Least squares shrinks a poor match; the decoder should still see the power it was trained on.
    fitted = (weight * np.abs(Anchor(rx, tx).gains) ** 2).sum((1, 2))
    level = np.sqrt((np.abs(measured) ** 2).sum((0, 2, 3)) / fitted)[:, None]
    weakest = np.abs(tx).min(1, keepdims=True)
    return Anchor(rx * level * weakest, tx / weakest)


def match_opening(before: np.ndarray, now: np.ndarray, coherent: bool) -> tuple[Anchor, float]:
    """The anchor between two readings `[n, tones, rx, tx]` of the same patterns, and the change.

    That is the power of what the anchor leaves unexplained, over the power by which the patterns
    move the response. Unless `coherent`, only magnitudes are compared.
    """
    if coherent:
        anchor = find_anchor(before, now)
    else:
        before, now = np.abs(before), np.abs(now)
        level = np.sqrt((now**2).sum(0) / (before**2).sum(0)).mean(2)
        anchor = Anchor(level, np.ones((now.shape[1], now.shape[3])))
    return anchor, float(np.mean(np.abs(now / anchor.gains - before) ** 2) / before.var(0).mean())
