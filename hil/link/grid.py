"""Which OFDM subcarriers are the link's tones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

PREFIX_SAMPLES = 16
OCCUPIED = 0.375  # of the sample rate, either side of the carrier; radios' filters are flat here


@dataclass(frozen=True)
class Grid:
    """Evenly spaced tones on bins that are 1 modulo 3.

    No tone then lies at DC or on another's mirror, so DC offset and IQ imbalance miss them all.
    """

    tones: int
    sample_rate_hz: float

    @property
    def fft_size(self) -> int:
        return max(32, 4 * self.tones)

    @property
    def symbol_samples(self) -> int:
        return self.fft_size + PREFIX_SAMPLES

    @cached_property
    def bins(self) -> np.ndarray:
        """Signed FFT bins `[tones]`."""
        stride = 3 * (self.fft_size // (4 * self.tones))
        return 1 + stride * (np.arange(self.tones) - self.tones // 2)

    @cached_property
    def quiet_bins(self) -> np.ndarray:
        """Bins that hold only noise: no tone, no image, no DC."""
        upper = np.arange(3, OCCUPIED * self.fft_size, 3, dtype=int)
        return np.concatenate([-upper, upper])

    @property
    def offsets_hz(self) -> np.ndarray:
        """The tones' distances from the carrier `[tones]`."""
        return self.bins * self.sample_rate_hz / self.fft_size
