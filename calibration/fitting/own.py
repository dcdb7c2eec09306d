"""Fitting a lab's own model, of which nothing is known but that it is differentiable."""

import copy

import torch

from hil.calibration.fitting.data import Data, robust_mean
from hil.calibration.models import Model
from hil.common.progress import progress

_STEPS = 1500
_RATE = 0.03
_BATCH = 256
_CHECK_EVERY_STEPS = 25


def fit_own(
    model: Model, train: Data, validation: Data, generator: torch.Generator, effort: float
) -> None:
    """Take Adam's steps on every parameter, and keep those of the least validation error."""
    level, steps = train.level(), round(_STEPS * effort)
    with torch.no_grad():
        model.scale.fill_(level)
        known = train.response if train.phase == "known" else train.response.abs()
        model.direct.copy_(known.mean(0) / level)
    optimiser = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], _RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    least, best = torch.inf, copy.deepcopy(model.state_dict())
    with progress(f"Fitting {model.family}", steps) as tick:
        for step in range(1, steps + 1):
            order = torch.randperm(len(train), generator=generator, device=generator.device)
            optimiser.zero_grad()
            (robust_mean(train.rows(order[:_BATCH]).errors(model)) / level**2).backward()
            optimiser.step()
            schedule.step()
            if step % _CHECK_EVERY_STEPS == 0:
                with torch.no_grad():
                    error = float(robust_mean(validation.errors(model)))
                if error < least:
                    least, best = error, copy.deepcopy(model.state_dict())
            tick()
    model.load_state_dict(best)
    model.requires_grad_(False)
