"""Single readings of the channel, with no drift taken out and no fault hidden."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hil.bench import Bench
from hil.common.layout import Codes, take
from hil.common.seeds import stream
from hil.drivers.surfaces.stores import showable_patterns
from hil.link.radio import RadioLink
from hil.link.reading import FrameError
from hil.link.session import Instrument, Session

_CANDIDATES = 4


class Meter:
    """One instrument of an open bench, locked on."""

    def __init__(self, bench: Bench, instrument: Instrument) -> None:
        self.bench, self.instrument = bench, instrument
        self.rng = stream(0, "doctor", instrument)
        session = Session(bench, random_patterns(bench, _CANDIDATES, self.rng), instrument)
        self.path, self.reference = session.path, session.reference
        self.radio = session.link if isinstance(session.link, RadioLink) else None
        self.coherent = self.path.coherence != "none"
        self.noise_powers: list[float] = []  # in one symbol, at each reading
        self.peak = 0.0  # of any capture, in full scales

    @property
    def counts(self) -> Counter[str]:
        """A copy of the radio's captures and faults so far."""
        return Counter(self.radio.counts if self.radio else ())

    def pattern(self) -> Codes:
        """A new random state of every surface."""
        return take(random_patterns(self.bench, 1, self.rng), 0)

    def read(self, after_s: float = 0.0) -> np.ndarray:
        """The response `[tones, rx, tx]`: magnitudes if phase means nothing, and 0 in a null."""
        self.bench.clock.sleep(after_s)
        try:
            reading = self.path.exchange()
        except FrameError as error:
            if error.fault not in ("lost", "weak"):
                raise
            return np.zeros(self.bench.layout.shape, complex)
        self.noise_powers.append(float(reading.noise_power.mean()))
        self.peak = max(self.peak, self.radio.peak if self.radio else 0.0)
        return reading.response if self.coherent else np.abs(reading.response) + 0j

    def about(self, subject: str) -> str:
        """`subject`, with the instrument's name if the bench has two."""
        both = self.bench.analyzer and self.bench.receiver
        return f"{subject} ({self.instrument})" if both else subject


def random_patterns(bench: Bench, count: int, rng: np.random.Generator) -> Codes:
    """A batch of random patterns. A board with fixed patterns gets some of those."""
    return {name: showable_patterns(board, count, rng) for name, board in bench.surfaces.items()}


@contextmanager
def waiting(bench: Bench, settle_s: float) -> Iterator[None]:
    """Wait `settle_s` after each write, in place of what the bench file says."""
    before = [(surface, surface.settle_s) for surface in bench.surfaces.values()]
    try:
        for surface, _ in before:
            surface.settle_s = settle_s
        yield
    finally:
        for surface, usual_s in before:
            surface.settle_s = usual_s


def power(values: np.ndarray) -> float:
    """The mean square."""
    return float(np.mean(np.abs(values) ** 2))
