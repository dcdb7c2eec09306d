"""Taking probes on an open bench, and recording them as they come."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from calibration.journal import Journal
from calibration.measurements import Measurements
from drivers.errors import RunError
from drivers.layout import Codes, CodesLike, count, take
from drivers.progress import progress
from hil.bench import Bench
from hil.link.session import Instrument, Session, Shot

NO_EFFECT = (
    "the surface does not move the channel: its board acknowledges each pattern, but the response "
    "stays the same. The cells are probably not switching (check the board's bias supply and its "
    "cable to the panel), or the antennas do not point at the surface"
)
_MAX_FAINT = 0.2


def sounding_instrument(bench: Bench) -> Instrument:
    """What the bench file sounds with."""
    return bench.file.bench.sound_with or ("analyzer" if bench.analyzer else "radio")


class Prober:
    """Measures patterns of one batch of `codes`, in any order and as often as asked."""

    def __init__(self, bench: Bench, codes: Codes, instrument: Instrument | None = None) -> None:
        self._codes = codes
        candidates = take(codes, slice(int(np.clip(count(codes) // 64, 1, 8))))
        self.session = Session(bench, candidates, instrument or sounding_instrument(bench))
        self._start_s = bench.clock.now_s()
        self._noise_power: list[np.ndarray] = []
        self._taken: list[dict[str, np.ndarray]] = []
        self.faint = 0  # probes that nulled the channel, and gave no reading
        self.empty = Measurements(
            bench.layout,
            take(codes, slice(0)),
            np.zeros((0, *bench.layout.shape)),
            "per tone" if self.session.path.coherence == "none" else "known",
            provenance=bench.provenance,
        )

    def journal(self, path: Path | None) -> AbstractContextManager[Journal | None]:
        """A journal for these probes, if there is a `path` for one."""
        return nullcontext() if path is None else Journal(path, self.empty)

    def take(self, indices: np.ndarray, journal: Journal | None = None) -> None:
        """Measure the patterns at `indices`."""
        response = np.empty((len(indices), *self.empty.layout.shape), np.complex64)
        time_s, drift = np.empty(len(indices)), np.empty(len(indices), np.complex64)
        heard, noise_power = np.zeros(len(indices), bool), np.zeros(self.empty.layout.rx)
        shots = (Shot(take(self._codes, index)) for index in indices)
        with progress(f"Sounding {len(indices)} patterns", len(indices)) as tick:
            for row, reading in enumerate(self.session.run(shots, skip_faint=True)):
                tick()
                if reading is None:
                    self.faint += 1
                    if self.faint > _MAX_FAINT * max(
                        row + sum(len(t["index"]) for t in self._taken), 50
                    ):
                        raise RunError(
                            "over a fifth of the probes are too faint to read; raise the gains"
                        )
                    continue
                heard[row], response[row], drift[row] = True, reading.response, reading.drift
                time_s[row] = reading.time_s - self._start_s
                noise_power += reading.noise_power
                if journal:
                    journal.append(
                        take(self._codes, indices[row]), response[row], time_s[row], drift[row]
                    )
        columns = {"index": indices, "response": response, "time_s": time_s, "drift": drift}
        self._taken.append({name: values[heard] for name, values in columns.items()})
        self._noise_power.append(noise_power)

    @property
    def measurements(self) -> Measurements:
        """Everything so far."""
        columns = {name: np.concatenate([t[name] for t in self._taken]) for name in self._taken[0]}
        index = columns.pop("index")
        noise_power = np.sum(self._noise_power, axis=0) / max(len(index), 1)
        return replace(
            self.empty,
            codes=take(self._codes, index),
            noise_power=tuple(noise_power.tolist()) if noise_power.any() else None,
            **columns,  # type: ignore[arg-type]
        )


def sound(bench: Bench, codes: CodesLike, journal: Path | None = None) -> Measurements:
    """Measure an open bench under each of `codes` `[n, layers, rows, cols]`, with drift taken out.

    A pattern that nulls the channel gives no reading, and is left out.
    """
    checked = bench.layout.checked(codes, batch=True)
    prober = Prober(bench, checked)
    with prober.journal(journal) as recorder:
        prober.take(np.arange(count(checked)), recorder)
    return prober.measurements
