"""Drivers whose devices answer at once, so that only the software's own time is left."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import EntryPoint
from pathlib import Path
from unittest.mock import patch

import numpy as np

from hil.bench import Bench
from hil.common.settings import Settings
from hil.config import Document
from hil.drivers import registry
from hil.drivers.contracts import Context
from hil.drivers.specs import AnalyzerSpec, SurfaceSettings

SIDE = 22
TONES = 64


class Air:
    """A channel that the first cell selects, so that a reading shows which pattern it met."""

    def __init__(self) -> None:
        draws = np.random.default_rng(0).standard_normal((4, TONES, 1, 2), np.float32)
        self.responses = draws.view(np.complex64)
        self._code = 0

    def write(self, codes: np.ndarray) -> None:
        self._code = codes.item(0)

    def read(self) -> np.ndarray:
        """Complex `[tones, 1, 1]`."""
        return self.responses[self._code].copy()


AIR = Air()


class _Instant:
    def open(self) -> None: ...

    def close(self) -> None: ...

    def identity(self) -> Mapping[str, str]:
        return {"model": "instant", "emulated": "yes"}


class InstantSurface(_Instant):
    Settings = SurfaceSettings

    def __init__(self, name: str, settings: SurfaceSettings, context: Context) -> None:
        self.spec, self.settle_s = settings.spec(context.frequency_hz, context.folder), 0.0

    def write(self, codes: np.ndarray) -> None:
        AIR.write(codes)


class InstantAnalyzer(_Instant):
    Settings = Settings

    def __init__(self, name: str, settings: object, context: Context) -> None:
        self.spec = AnalyzerSpec(tx=1, rx=1)

    def mute(self) -> None: ...

    def sweep(self, frequencies_hz: np.ndarray) -> np.ndarray:
        return AIR.read()


@contextmanager
def instant_bench() -> Iterator[Bench]:
    """An open bench of 484 two-bit cells and 64 tones. Its drivers are registered meanwhile."""

    def joined(kind: str, driver: type) -> AbstractContextManager[object]:
        point = EntryPoint(f"{kind}.instant", f"{__name__}:{driver.__name__}", registry.GROUP)
        return patch.dict(registry.available(kind), instant=point)

    tables = {
        "bench": {"frequency_hz": 5.8e9},
        "link": {"tones": TONES},
        "surfaces": {"ris": {"driver": "instant", "rows": SIDE, "cols": SIDE, "bits": 2}},
        "analyzers": {"vna": {"driver": "instant"}},
    }
    with (
        joined("surface", InstantSurface),
        joined("analyzer", InstantAnalyzer),
        Bench(Document(tables, "instant", Path())) as bench,
    ):
        yield bench
