"""The model that a lab would write down without measuring: ideal cells, in free space."""

import numpy as np
import torch

from calibration.models.network import Network
from drivers.errors import InputError
from drivers.layout import Layout
from drivers.specs import SPEED_OF_LIGHT_M_S, SurfaceSpec


def has_geometry(layout: Layout) -> bool:
    """Whether the antennas' positions are known."""
    return bool(layout.antennas.tx_m and layout.antennas.rx_m)


def line_of_sight(
    layout: Layout, spec: SurfaceSpec, layer: int, antennas_m: np.ndarray
) -> np.ndarray:
    """The free-space link `[tones, antennas, cells]` to one layer, scaled to unit mean power."""
    step_m = antennas_m[:, None] - spec.positions_m()[layer]
    distance_m = np.linalg.norm(step_m, axis=-1)
    amplitude = np.sqrt(np.abs(step_m @ spec.axes()[0])) / distance_m**1.5
    if not (np.isfinite(amplitude).all() and amplitude.any()):
        raise InputError("antennas: an antenna stands in the plane of a surface")
    frequency_hz = layout.frequency_hz + np.array(layout.tones_hz)[:, None, None]
    link = amplitude * np.exp(-2j * np.pi * frequency_hz * distance_m / SPEED_OF_LIGHT_M_S)
    return link / np.sqrt(np.mean(amplitude**2))


@torch.no_grad()
def nominal_model(layout: Layout) -> Network:
    """Lines of sight through each surface, at about unit power, and no direct path."""
    if not has_geometry(layout):
        raise InputError(
            "the nominal model needs antennas.tx_m and antennas.rx_m in the bench file"
        )
    model = Network(layout).requires_grad_(False)
    for route in model.routes.values():
        into = line_of_sight(layout, route.spec, 0, np.array(layout.antennas.tx_m))
        out = line_of_sight(layout, route.spec, -1, np.array(layout.antennas.rx_m))
        route.into.copy_(torch.from_numpy(into))
        route.out.copy_(torch.from_numpy(out).transpose(1, 2))
    return model
