"""The twin: a fitted model of one bench, with what is known of its accuracy."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field

from calibration import models
from calibration.measurements import Measurements, Phase
from calibration.tensors import load_tensors, save_tensors
from drivers.errors import InputError
from drivers.layout import CodesLike, Layout
from drivers.settings import Settings
from drivers.stored import RECALIBRATION, TWIN_FILE

FILE_NAME = TWIN_FILE


class Scores(Settings):
    """How good a twin is. Errors are against measurements, so they include the noise floor."""

    model: str
    probes: int  # distinct patterns, held-out ones included
    held_out: int
    nmse_db: float | None = None  # needs at least some phase
    rmse_db: float | None = None  # of the power in dB, for a fit to power alone
    median_error_db: float | None = None
    noise_floor_db: float | None = None  # needs repeated probes
    nominal_nmse_db: float | None = None  # needs the antennas' positions
    outliers: int = 0
    nmse_db_without_outliers: float | None = None
    candidates: dict[str, float] = Field(default_factory=dict)  # validation error, dB
    curve: tuple[tuple[int, float], ...] = ()  # probes, and validation error on one tone
    stuck_cells: dict[str, list[tuple[int, int, int]]] = Field(default_factory=dict)
    geometry: dict[str, dict[str, Any]] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Twin:
    """`model` is differentiable in the surfaces' responses. `predict` is for plain codes."""

    model: models.Model
    scores: Scores
    references: Measurements  # a few probes, taken again to anchor the twin at each opening

    @property
    def phase(self) -> Phase:
        """How much of the twin's phase is true."""
        return self.references.phase

    @property
    def provenance(self) -> dict[str, Any]:
        """Where the measurements came from."""
        return self.references.provenance

    @property
    def noise_power(self) -> np.ndarray:
        """The receiver's noise `[rx]` in one symbol; 0 if no radio measured it."""
        return np.array(self.references.noise_power or np.zeros(self.layout.rx))

    @property
    def level(self) -> float:
        """The rms by which random patterns move the response."""
        return float(self.model.scale.abs().square().mean().sqrt())

    @property
    def validation_db(self) -> float:
        """The error that may steer later steps, since it owes nothing to the held-out patterns."""
        return self.scores.candidates.get(self.scores.model, -math.inf)

    @property
    def error_power(self) -> float:
        """The error of one response value."""
        return self.level**2 * 10 ** (self.validation_db / 10)

    @cached_property
    def layout(self) -> Layout:
        """The bench's layout, with each cell table as fitted."""
        surfaces = {
            name: spec.model_copy(update={"table": self.model.cell_table(name)})
            for name, spec in self.model.layout.surfaces.items()
        }
        return self.model.layout.model_copy(update={"surfaces": surfaces})

    def predict(self, codes: CodesLike) -> np.ndarray:
        """Complex `[n, tones, rx, tx]` for integer `codes` `[n, layers, rows, cols]`.

        With several surfaces, `codes` maps each name to its own. For a twin fitted to power in
        dBm, the squared magnitude is in milliwatts.
        """
        return self.model.predict(self.layout.checked(codes, batch=True))

    def on(self, bench: Layout) -> "Twin":
        """This twin under a bench's own names, or an error that says how the two differ.

        A measurement file names no surface, and its one frequency is not exactly the link's tone.
        """
        own = self.model.layout
        if len(own.surfaces) == len(bench.surfaces) == 1:
            own = own.model_copy(
                update={"surfaces": dict(zip(bench.surfaces, own.surfaces.values(), strict=True))}
            )
        if own.tones == bench.tones == 1 and math.isclose(
            own.frequency_hz, bench.frequency_hz, rel_tol=1e-4
        ):
            own = own.model_copy(
                update={"frequency_hz": bench.frequency_hz, "tones_hz": bench.tones_hz}
            )
        assumed = self.provenance.get("assumed")
        what = f"the twin (whose file did not give {', '.join(assumed)})" if assumed else "the twin"
        own.require_same(bench, what)
        if own == self.model.layout:
            return self
        model = models.build(own, self.model.family, self.model.options)
        model.load_state_dict(self.model.state_dict())
        codes = dict(zip(own.surfaces, self.references.codes.values(), strict=True))
        references = replace(self.references, layout=own, codes=codes)
        return Twin(
            model.requires_grad_(False).to(self.model.scale.device), self.scores, references
        )

    def save(self, folder: Path) -> None:
        """Write the twin's file into `folder`."""
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        tensors |= {f"codes/{name}": torch.tensor(c) for name, c in self.references.codes.items()}
        tensors["references/response"] = torch.tensor(self.references.response)
        description = {
            "family": self.model.family,
            "options": self.model.options,
            "scores": self.scores.model_dump(mode="json"),
            **self.references.description(),
        }
        save_tensors(Path(folder) / FILE_NAME, "twin", tensors, description)


def latest(folder: str | Path, name: str = FILE_NAME) -> Path:
    """The run's folder or, if it recalibrated, the newest subfolder that holds the file `name`."""
    numbered = Path(folder).glob(f"{RECALIBRATION}[0-9]*/{name}")
    folders = sorted((path.parent for path in numbered), key=lambda p: (len(p.name), p.name))
    return folders[-1] if folders else Path(folder)


def load_twin(folder: str | Path, device: str = "cpu") -> Twin:
    """The newest twin in the folder that `calibrate`, `fit`, `train` or `run` wrote."""
    path = latest(folder) / FILE_NAME
    if not path.is_file():
        raise InputError(f"{folder}: no twin here (there is no {FILE_NAME})")
    groups, stored = load_tensors(path, "twin")
    references = Measurements.described(
        stored,
        codes={name: codes.numpy() for name, codes in groups["codes"].items()},
        response=groups["references"]["response"].numpy(),
    )
    model = models.build(references.layout, stored["family"], stored["options"])
    model.load_state_dict(groups["model"])
    return Twin(model.requires_grad_(False).to(device), Scores(**stored["scores"]), references)
