"""The twin: a fitted model of one bench, with what is known of its accuracy."""

import html
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from hil.calibration import models
from hil.calibration.measurements import Measurements, Phase
from hil.calibration.scores import Scores, from_version_1, refusal, varying_share
from hil.calibration.tensors import load_tensors, save_tensors
from hil.calibration.uncertainty import Uncertainty
from hil.common.errors import InputError, RunError
from hil.common.layout import Codes, CodesLike, Layout
from hil.common.stored import TWIN_FILE, latest

__all__ = ["Scores", "Twin", "latest", "load_twin"]


@dataclass(frozen=True, repr=False)
class Twin:
    """A fitted model of one bench. `predict` gives its response to any codes.

    Attributes:
        model: The torch module, differentiable in the cells' responses.
        scores: Its errors in dB, and the models that were tried.
        references: A few probes, taken again to anchor the twin at each opening.
        held_out: A few patterns that tuned nothing, to score it on a bench.
        uncertainty: For a twin of magnitudes alone, its log and what `uncertainty_db` needs.
    """

    model: models.Model
    scores: Scores
    references: Measurements
    held_out: Codes | None = None
    uncertainty: Uncertainty | None = None

    def __repr__(self) -> str:
        return f"<Twin: {'; '.join(f'{name} {text}' for name, text in self._facts().items())}>"

    def _repr_html_(self) -> str:
        rows = (f"<tr><th>{n}</th><td>{html.escape(t)}</td></tr>" for n, t in self._facts().items())
        return f"<table>{''.join(rows)}</table>"

    def _facts(self) -> dict[str, str]:
        layout, scores = self.model.layout, self.scores
        shapes = (f"{name} {'x'.join(map(str, s.shape))}" for name, s in layout.surfaces.items())
        error = "not measured" if scores.nmse_db is None else f"{scores.nmse_db:.1f} dB"
        return {
            "model": scores.model,
            "surfaces": ", ".join(shapes),
            "response": "{} tones, {} rx, {} tx".format(*layout.shape),
            "error": f"{error} from {scores.probes:,} probes" + ", not usable" * (not self.usable),
            "source": str(self.provenance.get("kind", "unknown")),
        }

    @property
    def usable(self) -> bool:
        """Whether it predicts held-out patterns better than their mean, by more than chance."""
        return self.scores.usable

    def require_usable(self) -> None:
        """Raise a `RunError` with the cause and the next step, unless the twin is `usable`."""
        if not self.usable:
            raise RunError(refusal(self.scores, self.model.layout))

    def require_one_position(self) -> None:
        """Raise an `InputError` if the twin is over positions, and so is of no one channel."""
        if self.model.axes:
            raise InputError(
                f"this twin varies with {' and '.join(self.model.axes)}, so it serves only to "
                "predict and to design beams. Here a twin of one position is needed: leave the "
                "bench where it will stand, and run `metahil calibrate`"
            )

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
        varying_power = self.level**2 * varying_share(self.model, self.references)
        return varying_power * 10 ** (self.validation_db / 10)

    @cached_property
    def layout(self) -> Layout:
        """The bench's layout, with each cell table as fitted."""
        surfaces = {
            name: spec.model_copy(update={"table": self.model.cell_table(name)})
            for name, spec in self.model.layout.surfaces.items()
        }
        return self.model.layout.model_copy(update={"surfaces": surfaces})

    def predict(self, codes: CodesLike, at: Mapping[str, ArrayLike] | None = None) -> np.ndarray:
        """Complex `[n, tones, rx, tx]` for integer `codes` `[n, layers, rows, cols]`.

        With several surfaces, `codes` maps each name to its own. For a twin fitted to power in
        dBm, the squared magnitude is in milliwatts.

        A twin over positions needs `at`, such as `{"azimuth_deg": [n], "elevation_deg": [n]}`, in
        the log's own numbers. One position serves all patterns, and one pattern all positions.
        Any other twin refuses it, with an `InputError`.
        """
        return self.model.predict_at(self.layout.checked(codes, batch=True), at)

    def uncertainty_db(self, codes: CodesLike) -> np.ndarray:
        """How far a reading may lie from the forecast of a twin that was fitted to power.

        It grows for patterns that are unlike those in the log. A 95% interval reaches
        1.96 times this to each side of the forecast.

        Args:
            codes: Integers `[n, layers, rows, cols]`, as for `predict`.

        Returns:
            The standard deviation in dB, `[n, tones, rx, tx]`, the meter's noise included.

        Raises:
            InputError: The codes are not valid, or the twin stores no uncertainty.
        """
        if self.uncertainty is None:
            raise InputError(
                "this twin stores no uncertainty: only a fit to power alone at one position does. "
                "If it is such a twin from version 0.2.0, fit its folder again"
            )
        return self.uncertainty.deviation_db(self.model, self.layout.checked(codes, batch=True))

    def on(self, bench: Layout) -> "Twin":
        """This twin under a bench's own names, or an error that says how the two differ.

        A measurement file names no surface, and its one frequency is not exactly the link's tone.
        """
        self.require_one_position()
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

        def renamed(codes: Codes) -> Codes:
            return dict(zip(own.surfaces, codes.values(), strict=True))

        return Twin(
            model.requires_grad_(False).to(self.model.scale.device),
            self.scores,
            replace(self.references, layout=own, codes=renamed(self.references.codes)),
            self.held_out and renamed(self.held_out),
            self.uncertainty,
        )

    def save(self, folder: Path) -> None:
        """Write the twin's file into `folder`."""
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        tensors |= {f"codes/{name}": torch.tensor(c) for name, c in self.references.codes.items()}
        tensors |= {f"held_out/{n}": torch.tensor(c) for n, c in (self.held_out or {}).items()}
        tensors["references/response"] = torch.tensor(self.references.response)
        if self.uncertainty:
            tensors |= {f"uncertainty/{n}": t for n, t in self.uncertainty.tensors().items()}
        description = {
            "family": self.model.family,
            "options": self.model.options,
            "scores": self.scores.model_dump(mode="json"),
            **self.references.description(),
        }
        save_tensors(Path(folder) / TWIN_FILE, "twin", tensors, description)


def load_twin(folder: str | Path, device: str = "cpu") -> Twin:
    """Read a stored twin.

    Args:
        folder: One that `calibrate`, `fit`, `train` or `run` wrote.
        device: Where torch computes.

    Returns:
        The twin, or the newest one if the run recalibrated.

    Raises:
        InputError: The folder holds no twin, or its model is code that has not been allowed.
    """
    path = latest(folder) / TWIN_FILE
    if not path.is_file():
        raise InputError(f"{folder}: no twin here (there is no {TWIN_FILE})")
    groups, stored = load_tensors(path, "twin")
    references = Measurements.described(
        stored,
        codes={name: codes.numpy() for name, codes in groups["codes"].items()},
        response=groups["references"]["response"].numpy(),
    )
    model = models.build(references.layout, stored["family"], stored["options"])
    model.load_state_dict(groups["model"])
    model.requires_grad_(False)
    if stored["format_version"] == 1:
        scores = from_version_1(stored["scores"], model, references)
    else:
        scores = Scores(**stored["scores"])
    held_out = {name: codes.numpy() for name, codes in groups.get("held_out", {}).items()}
    uncertainty = Uncertainty.stored(groups["uncertainty"]) if "uncertainty" in groups else None
    return Twin(model.to(device), scores, references, held_out or None, uncertainty)
