"""Fitting a network model by minibatch descent on its posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from hil.calibration.fitting.data import Data, robust_mean
from hil.calibration.models import Network

# By parameter: Adam's step, and the spread of its Gaussian prior.
_TUNING = {
    "direct": (0.003, 30.0),
    "into": (0.03, 1.0),
    "out": (0.03, 1.0),
    "gap_error": (0.003, 1.0),
    "shift": (0.001, 0.3),
    "table_error": (0.02, 1.0),
    "gain_error": (0.02, 0.25),
    "offset": (0.02, 0.2),
    "state_error": (0.01, 0.2),
    "taps": (0.001, 0.025),
    "pair_error": (0.01, 0.1),
    "edge_error": (0.05, 0.4),
    "matrix": (0.02, 0.3),
}
LINKS = frozenset({"direct", "into", "out"})
GEOMETRY = frozenset({"gap_error", "shift"})
TABLE = frozenset({"table_error"})
CELLS = frozenset({"gain_error", "offset", "state_error"})
COUPLING = frozenset({"taps", "matrix"})
EVERYTHING = LINKS | GEOMETRY | CELLS | COUPLING | {"pair_error", "edge_error"}

_BOLD = 2.5
_WARM_UP_STEPS = 10
_RESCALE_EVERY_STEPS = 50
_NOISE_PROBES = 128
_ROBUST_OVER_MEAN = 10.0


@dataclass(frozen=True)
class Stage:
    """One run of Adam. Its step falls linearly from `rate` to `rate * end` times the usual one."""

    free: frozenset[str]
    steps: int
    orders: int = 0
    rate: float = 1.0
    end: float = 0.0
    batch: int = 48
    reach: float = 1.0  # scales every step and every prior's spread
    bold: frozenset[str] = frozenset()  # these take longer steps under a wider prior


def descend(
    model: Network,
    train: Data,
    validation: Data,
    stage: Stage,
    generator: torch.Generator,
    tick: Callable[[], None],
    centres: Mapping[str, Tensor] | None = None,
) -> None:
    """Improve the stage's free parameters. Their priors centre on 0, or on `centres` by name.

    `validation` helps to judge the noise, so the priors keep their hold when a model overfits.
    Nothing here waits for the device.
    """
    model.set_orders(stage.orders)
    model.requires_grad_(False)
    free = []
    for name, parameter in model.named_parameters():
        if (kind := name.rpartition(".")[2]) in stage.free and parameter.numel():
            reach = stage.reach * (_BOLD if kind in stage.bold else 1)
            step_size, width = (value * reach for value in _TUNING[kind])
            centre = (centres or {}).get(name, 0.0)
            free.append((parameter.requires_grad_(), step_size, width, centre))
    optimiser = torch.optim.Adam([{"params": [p]} for p, *_ in free], betas=(0.9, 0.99))
    floor = 1e-7 * train.level() ** 2
    order, some = torch.zeros(0), slice(_NOISE_PROBES)
    for step in range(stage.steps):
        if step % _RESCALE_EVERY_STEPS == 0:
            with torch.no_grad():
                # Overfitting lowers one error by the factor that it raises the other.
                seen = robust_mean(train.rows(some).errors(model))
                noise = (seen * robust_mean(validation.rows(some).errors(model))).sqrt() + floor
        if len(order) < stage.batch:
            order = torch.randperm(len(train), generator=generator, device=generator.device)
        index, order = order[: stage.batch], order[stage.batch :]
        errors = train.rows(index).errors(model) / noise
        loss = _ROBUST_OVER_MEAN * torch.log1p(errors / _ROBUST_OVER_MEAN).mean()
        optimiser.zero_grad()
        loss.backward()
        fade = 1 - (1 - stage.end) * step / stage.steps
        rate = stage.rate * min(1.0, (step + 1) / _WARM_UP_STEPS) * fade
        for group, (values, size, spread, centre) in zip(optimiser.param_groups, free, strict=True):
            group["lr"] = rate * size
            if values.grad is not None:
                pull = 2 / (spread**2 * train.response.numel())
                values.grad.add_(values.detach() - centre, alpha=pull)
        optimiser.step()
        tick()
    model.requires_grad_(False)
