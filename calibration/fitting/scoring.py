"""Scoring a model against measurements, and reading the surfaces' faults out of it."""

from typing import Any

import numpy as np
import torch

from hil.calibration.fitting.data import aligned, outliers, row_power
from hil.calibration.measurements import Measurements, Phase
from hil.calibration.models import Model, Network
from hil.calibration.models.nominal import has_geometry, nominal_model
from hil.calibration.states import SurfaceState, states_of
from hil.common.layout import take
from hil.common.seeds import stream
from hil.common.units import decibels

_INFLUENCE_PATTERNS = 64
_MEAN_ROUNDS = 8


def comparable(measured: np.ndarray, predicted: np.ndarray, phase: Phase) -> np.ndarray:
    """`measured`, turned to `predicted` by whatever angles the measurement leaves open."""
    return aligned(torch.tensor(measured), torch.tensor(predicted), phase).numpy()


def residual(measured: np.ndarray, predicted: np.ndarray, phase: Phase) -> np.ndarray:
    """What `predicted` leaves of `measured`, once turned by the angles that are left open."""
    return measured - comparable(np.broadcast_to(predicted, measured.shape), measured, phase)


def mean_response(response: np.ndarray, phase: Phase) -> np.ndarray:
    """The one response `[1, tones, rx, tx]` that is closest to all of `response` `[n, ...]`."""
    if phase == "known":
        return response.mean(0, keepdims=True)
    if magnitudes_only(response, phase):
        return np.abs(response).mean(0, keepdims=True).astype(response.dtype)
    mean = response[[np.square(np.abs(response)).sum((1, 2, 3)).argmax()]]
    for _ in range(_MEAN_ROUNDS):
        mean = comparable(response, mean, phase).mean(0, keepdims=True)
    return mean


def about_mean(response: np.ndarray, phase: Phase) -> np.ndarray:
    """The part of `response` `[n, tones, rx, tx]` that its mean does not predict."""
    mean = mean_response(response, phase)
    return comparable(response, mean, phase) - mean


def varying_power(response: np.ndarray, phase: Phase) -> float:
    """The error power of the mean, which is 0 dB on the scale of every score."""
    return max(float(np.mean(np.abs(about_mean(response, phase)) ** 2)), 1e-30)


def nmse_db(measured: np.ndarray, predicted: np.ndarray, phase: Phase = "known") -> float:
    """Error power over the power of `measured` `[n, ...]` about its mean over configurations."""
    error_power = np.mean(np.abs(residual(measured, predicted, phase)) ** 2)
    return decibels(error_power / varying_power(measured, phase))


def magnitudes_only(response: np.ndarray, phase: Phase) -> bool:
    """Whether no two values of a probe in `response` `[n, tones, rx, tx]` share a known phase."""
    sharing = {"known": 2, "per capture": response[0].size, "per tone": response[0, 0].size}
    return sharing.get(phase, 1) == 1


def noise_floor_db(measurements: Measurements) -> float | None:
    """The scatter between repeats of a pattern, on the scale of `nmse_db`."""
    _, first = np.unique(measurements.pattern, return_index=True)
    again = np.setdiff1d(np.arange(len(measurements)), first)
    if not again.size:
        return None
    response, phase = measurements.response, measurements.phase
    earlier = response[first[measurements.pattern[again]]]
    errors = row_power(torch.tensor(comparable(response[again], earlier, phase) - earlier)) / 2
    weaker = row_power(torch.tensor(earlier)).minimum(row_power(torch.tensor(response[again])))
    scatter = float(errors[~outliers(errors, weaker)].mean().nan_to_num(float(errors.mean())))
    return decibels(scatter / varying_power(response[first], phase))


def nominal_nmse_db(fitted: Measurements, held_out: Measurements) -> float | None:
    """The nominal model's error, given a free gain and constant on each tone and port pair."""
    if fitted.phase != "known" or not has_geometry(fitted.layout):
        return None
    model = nominal_model(fitted.layout)
    nominal = model.predict(fitted.codes)
    varying = nominal - nominal.mean(0)
    gain = (varying.conj() * fitted.response).sum(0) / (np.abs(varying) ** 2).sum(0)
    predicted = gain * (model.predict(held_out.codes) - nominal.mean(0)) + fitted.response.mean(0)
    return nmse_db(held_out.response, predicted)


def influence(model: Model) -> dict[str, np.ndarray]:
    """How much each cell's code moves the response: mean power `[layers, rows, cols]`."""
    codes = model.layout.random_codes(_INFLUENCE_PATTERNS, stream(0, "influence"))
    total = {name: np.zeros(spec.shape) for name, spec in model.layout.surfaces.items()}
    generator = torch.Generator().manual_seed(0)
    for start in range(0, _INFLUENCE_PATTERNS, 8):
        plain = states_of(take(codes, slice(start, start + 8)), model.layout, model.scale.device)
        states = {n: SurfaceState(s.response.requires_grad_(), s.codes) for n, s in plain.items()}
        response = model(states) / model.scale.abs().mean()
        # The gradient along a random direction has, on average, the power of the whole Jacobian.
        direction = torch.randn(response.shape, dtype=response.dtype, generator=generator)
        # Passing it to `backward` instead would make torch load sympy, which takes half a second.
        (response * direction.to(response.device).conj()).real.sum().backward()
        for name, state in states.items():
            assert state.response.grad is not None
            total[name] += state.response.grad.abs().square().sum(0).cpu().numpy()
    return {name: power / _INFLUENCE_PATTERNS for name, power in total.items()}


def geometry(model: Model) -> dict[str, dict[str, Any]]:
    """Each stack's fitted gaps, and each layer's shift (down, along) from the one before."""
    if not isinstance(model, Network):
        return {}
    return {
        name: {
            "nominal_gap_m": route.spec.gap_m,
            "gaps_m": (route.spec.gap_m + route.gap_error * route.wavelength_m).tolist(),
            "shifts_m": (route.shift * route.wavelength_m).tolist(),
        }
        for name, route in model.routes.items()
        if route.spec.layers > 1 and route.spec.gap_m
    }
