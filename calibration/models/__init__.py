"""Differentiable channel models. Each maps surface states to a response `[n, tones, rx, tx]`."""

from typing import Any

from hil.calibration.models.affine import Affine
from hil.calibration.models.base import Model
from hil.calibration.models.network import Network
from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.common.plugins import Registry

__all__ = ["MODELS", "Affine", "Model", "Network", "build"]

MODELS = Registry("twin model", "metahil.models")


def build(layout: Layout, family: str, options: dict[str, Any]) -> Model:
    """An unfitted model, from the `family` and `options` that a fitted one reports."""
    kind = MODELS.find(family)
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise InputError(f"{family} is not a subclass of hil.calibration.Model")
    model = kind(layout, **options)
    model.family = family
    return model
