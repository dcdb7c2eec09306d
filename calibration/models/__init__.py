"""Differentiable channel models. Each maps surface states to a response `[n, tones, rx, tx]`."""

from typing import Any

from hil.calibration.models.affine import Affine
from hil.calibration.models.base import Model
from hil.calibration.models.network import Network
from hil.common.errors import unknown
from hil.common.layout import Layout

__all__ = ["Affine", "Model", "Network", "build"]

_FAMILIES: dict[str, Any] = {"affine": Affine, "network": Network}


def build(layout: Layout, family: str, options: dict[str, Any]) -> Model:
    """An unfitted model, from the `family` and `options` that a fitted one reports."""
    if family not in _FAMILIES:
        raise unknown("model family", family, _FAMILIES)
    return _FAMILIES[family](layout, **options)
