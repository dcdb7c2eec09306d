"""From a log over positions to a scored twin."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hil.calibration.fitting.data import Part, parts
from hil.calibration.measurements import Measurements
from hil.calibration.positions import findings, scoring
from hil.calibration.positions.background import interpolated
from hil.calibration.positions.descent import Descent, Estimate, Prior, first_estimate
from hil.calibration.positions.field import weight_sizes
from hil.calibration.positions.geometry import Mount, Scene
from hil.calibration.positions.model import OverPositions, wavelength_m
from hil.calibration.positions.search import Search
from hil.calibration.positions.sweep import Sweep, require_sweep
from hil.calibration.twin import Scores, Twin
from hil.common.progress import progress
from hil.common.seeds import stream

_SCENES, _FINALISTS = 8, 3
_TRIAL_READINGS, _MAX_READINGS = 2500, 40_000
_MIN_POSITIONS = 24
_AS_GOOD = 1.05  # a rival whose error is within this factor of the best is not ruled out
_REFERENCES = 16
_POOR_DB = -7.0
# What each model adds to the one before: the rms of its further weights, over the cells' response.
_MODELS: dict[str, dict[str, float]] = {
    "equal cells": {},
    "coupled cells": {"coupling": 0.05},
    "nearly equal cells": {"coupling": 0.05, "cells": 0.04},
    "unequal cells": {"coupling": 0.05, "cells": 0.2},
    "unevenly lit cells": {"coupling": 0.05, "cells": 0.6},
}


def fit_positions(measurements: Measurements, seed: int = 0, device: str = "cpu") -> Twin:
    """Fit one physical model to probes that were taken at many angles.

    Args:
        measurements: Probes of one surface and one pair of antennas, with their angles in `at`.
            `provenance["moving"]` is "surface", "receiver" or "transmitter". Of several tones,
            the one nearest the carrier is fitted.
        seed: Fixes the search's random draws.
        device: Where the twin's tensors are kept. The fit itself runs on the CPU.

    Returns:
        The twin, even if it is not `usable`. Its errors are on held-out patterns, and
        `scores.positions` holds the fitted geometry.

    Raises:
        InputError: It is not said what moved, or there are too few patterns, or several ports.
    """
    measurements, notes = measurements.heard(), []
    require_sweep(measurements)
    if measurements.layout.tones > 1:
        notes.append(
            f"Of {measurements.layout.tones} tones, the one nearest the carrier is fitted."
        )
        measurements = one_tone(measurements)
    if measurements.phase != "known":
        notes.append("Fitted to power alone: the twin predicts magnitudes, and not phases.")
        measurements = replace(measurements, phase="power")
    part, sweep = parts(measurements.patterns), Sweep.of(measurements)
    held = part == Part.HELD_OUT
    trained = np.abs(sweep.patterns(part == Part.TRAIN).values)
    scale = float(np.median(trained[trained > 0])) if trained.any() else 1.0
    sweep = replace(sweep, values=sweep.values / scale)
    fitter = _Fitter(measurements, sweep, part, seed)
    with progress("fitting one twin over all positions", 3 + len(_MODELS)) as advance:
        start, rivals = fitter.find_scene(advance)
        name, estimate, candidates = fitter.choose_model(start, advance)
        estimate = fitter.finish(name, estimate)
        advance()
    if candidates[name] > _POOR_DB:
        notes.append(
            "Much of how the readings vary is not explained. The likely causes are echoes in the "
            "room, which this twin does not model, and noise."
        )
    known = np.flatnonzero(sweep.seen[:, ~held].any(1))
    positions, estimate = sweep.positions[known], estimate.rows(known)
    between = interpolated(estimate.scene, positions, estimate.background, fitter.rng)
    model = OverPositions.of(measurements.layout, estimate, positions, between, scale)
    predicted = model.table(sweep.codes, sweep.positions) / scale
    errors = scoring.level_errors(sweep, held, predicted)
    facts = {
        "moving": estimate.scene.mount.moving,
        "count": len(sweep.positions),
        "range_deg": {
            axis: [float(at.min()), float(at.max())] for axis, at in measurements.at.items()
        },
        "lobes": errors.pop("lobes"),
        "geometry": findings.fitted_geometry(model),
        "cannot_tell": findings.ambiguities(model, rivals, fitter.pitch_known),
    }
    scores = Scores(
        model=name,
        probes=measurements.patterns,
        held_out=int(held.sum()),
        nmse_db=scoring.nmse_db(sweep.patterns(~held), sweep.patterns(held), predicted[:, held]),
        p_value=scoring.p_value(sweep, held, predicted),
        candidates=candidates,
        positions=facts,
        notes=tuple(notes),
        **errors,
    )
    fitted = np.flatnonzero(~held[measurements.pattern])
    strongest = fitted[np.argsort(-np.abs(measurements.response.ravel()[fitted]))[:_REFERENCES]]
    references = replace(measurements.rows(strongest), time_s=None, drift=None, at={})
    return Twin(model.to(device), scores, references)


def one_tone(measurements: Measurements) -> Measurements:
    """The tone that a twin over positions describes: the one nearest the carrier."""
    return measurements.tone(int(np.abs(measurements.layout.tones_hz).argmin()))


class _Fitter:
    """The stages of one fit. They never see a held-out pattern's readings."""

    def __init__(
        self, measurements: Measurements, sweep: Sweep, part: np.ndarray, seed: int
    ) -> None:
        self._layout, self._moving = measurements.layout, measurements.provenance["moving"]
        (self._spec,) = self._layout.surfaces.values()
        self._train = sweep.patterns(part == Part.TRAIN)
        self._validate = sweep.patterns(part == Part.VALIDATE)
        self._both = sweep.patterns(part != Part.HELD_OUT)
        assumed = measurements.provenance.get("assumed", ())
        self.pitch_known = "pitch_m" not in assumed and "frequency_hz" not in assumed
        self.rng = stream(seed, "positions")

    def find_scene(self, advance: Callable[[], None]) -> tuple[Estimate, list[Mount]]:
        """The best scene at all positions, and the other mounts that do about as well."""
        search = Search(
            self._train,
            self._spec,
            wavelength_m(self._layout),
            self._moving,
            self.pitch_known,
            self.rng,
        )
        scenes = search.best(_SCENES)
        advance()
        few = self._train.rows(self._some(self._train, _TRIAL_READINGS))
        trials = [first_estimate(scene, few) for scene in scenes]
        for steps, kept in ((4, _FINALISTS), (15, _FINALISTS)):
            trials = [Descent(t, few, self._prior(t.scene, {})).run(steps) for t in trials]
            trials = sorted(trials, key=lambda trial: trial.error(few))[:kept]
        best, mount = trials[0], trials[0].scene.mount
        rivals = [t.scene.mount for t in trials[1:] if t.error(few) < _AS_GOOD * best.error(few)]
        rivals += [replace(mount, order=order) for order in search.same_orders[mount.order]]
        advance()
        # Every background starts at their usual size, which tells the descent how far they range.
        usual = np.full(len(self._train.positions), np.sqrt(np.mean(np.abs(best.background) ** 2)))
        everywhere = replace(best, background=usual + 0j, expected=usual * 0j)
        descent = Descent(everywhere, self._train, self._prior(best.scene, {}))
        return descent.restart_backgrounds(), rivals

    def choose_model(
        self, estimate: Estimate, advance: Callable[[], None]
    ) -> tuple[str, Estimate, dict[str, float]]:
        """The best model on validation patterns, its estimate, and each model's error in dB."""
        fitted, errors_db = {}, {}
        for name, further in _MODELS.items():
            if all(weight_sizes(self._spec)[part] for part in further):
                fitted[name] = estimate = self._improved(estimate, self._train, further, 10)
                field = estimate.field(self._validate) + estimate.background[:, None]
                if not self._validate.has_phase:
                    field = np.hypot(np.abs(field), estimate.floor)
                errors_db[name] = scoring.nmse_db(self._train, self._validate, field)
            advance()
        best = min(errors_db, key=errors_db.__getitem__)
        return best, fitted[best], errors_db

    def finish(self, name: str, estimate: Estimate) -> Estimate:
        """The chosen model, fitted to the validation patterns too."""
        return self._improved(estimate, self._both, _MODELS[name], 6)

    def _some(self, sweep: Sweep, readings: int) -> np.ndarray:
        return sweep.telling(max(_MIN_POSITIONS, readings // len(sweep.codes)), self.rng)

    def _improved(
        self, estimate: Estimate, sweep: Sweep, further: dict[str, float], steps: int
    ) -> Estimate:
        """Descend on a bounded number of readings, then fit the background at every position."""
        prior, some = self._prior(estimate.scene, further), self._some(sweep, _MAX_READINGS)
        improved = Descent(estimate.rows(some), sweep.rows(some), prior).run(steps)
        background = estimate.background.copy()
        background[some] = improved.background
        estimate = replace(improved, background=background, expected=estimate.expected)
        estimate = Descent(estimate, sweep, prior).restart_backgrounds()
        # A position at which powers leave the background open takes it from its neighbours.
        between = interpolated(estimate.scene, sweep.positions, estimate.background, self.rng)
        return Descent(
            replace(estimate, expected=between.expected), sweep, prior
        ).restart_backgrounds()

    def _prior(self, scene: Scene, further: dict[str, float]) -> Prior:
        known, pitch = scene.geometry, 0.01 if self.pitch_known else 0.5
        log_m = (known.log_first_distance + known.log_second_distance) / 2
        geometry = {
            "azimuth_zero": (known.azimuth_zero, 1.0),
            "elevation_zero": (known.elevation_zero, 0.3),
            "first_azimuth": (0.0, 1.0),
            "first_elevation": (0.0, 0.3),
            "log_row_pitch": (0.0, pitch),
            "log_column_pitch": (0.0, pitch),
            "log_first_distance": (log_m, 0.5),
            "log_second_distance": (log_m, 0.5),
            "roll": (0.0, 0.03),
            "offset_normal": (0.0, 2.0),
            "offset_along": (0.0, 1.0),
            "offset_up": (0.0, 1.0),
            "log_exponent": (np.log(0.5), 0.5),
            "vertical_rolloff": (0.0, 0.5),
            "taper": (0.0, 0.3),
        }
        if self._moving == "surface":
            geometry["second_elevation"] = (0.0, 0.3)
        states = np.full(weight_sizes(self._spec)["states"], 0.3)
        states[0] = 10.0
        return Prior(geometry, {"states": states, "board": 3.0, "leakage": 10.0, **further})
