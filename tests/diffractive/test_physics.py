"""The detectors' powers against a literal matrix product, and the quick path against the plain."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks.optics import PeerStack
from hil.calibration.models import Network
from hil.calibration.stack import InputState, Stack
from hil.calibration.states import SurfaceState
from hil.common.layout import Layout
from tests.diffractive import rig

WAVENUMBER = 2 * np.pi / rig.WAVELENGTH_M


def spherical(sinks_m, sources_m):
    """The distances, their cosines to the normal, and the delays."""
    step_m = np.array(sinks_m)[:, None] - np.array(sources_m)
    distance_m = np.linalg.norm(step_m, axis=-1)
    return distance_m, np.abs(step_m[..., 0]) / distance_m, np.exp(-1j * WAVENUMBER * distance_m)


@pytest.mark.parametrize("modulation", ["amplitude", "phase"])
def test_the_outputs_are_the_powers_that_equation_5_gives(modulation):
    ports = [9, 8, 7, 6, 5, 0, 1, 2, 3, 4]
    plan = rig.plan(
        {"model.input": modulation, "model.detectors": ports, "model.beacon_port": 1}
        | {"fading.antennas.tx_m": [[-0.3, 0.1, 0], [-0.2, 0, 0.02]], "fading.snr_db": 200}
        | {"fading.surfaces.sim.rows": 8, "fading.surfaces.sim.cols": 8}
    )
    system, images = (
        plan.new_system(plan.layout, continuous=True),
        plan.task.test.batch(slice(5), "cpu")[0],
    )
    images = (images * 255).round() / 255
    ours = system(images, plan.fading("test")).detach().numpy()

    cells_m, antennas = plan.layout.surfaces["sim"].positions_m(), plan.layout.antennas
    shades, signs = images.flatten(1).numpy(), (-1) ** np.indices((8, 8)).sum(0).ravel()
    turns = np.pi * shades if modulation == "phase" else signs * np.arccos(shades)
    distance_m, cosine, delay = spherical(cells_m[0], antennas.tx_m[1:])
    field = np.sqrt(cosine) / distance_m * delay * np.exp(1j * turns.T)
    for layer, cells in enumerate(system.surfaces()["sim"].response[0, 1:].detach().numpy()):
        distance_m, cosine, delay = spherical(cells_m[layer + 1], cells_m[layer])
        hop = cosine / distance_m * (1 / distance_m + 1j * WAVENUMBER) * delay
        field = np.diag(cells.ravel()) @ hop @ field
    distance_m, cosine, delay = spherical(antennas.rx_m, cells_m[-1])
    powers = np.abs((np.sqrt(cosine) / distance_m * delay) @ field).T[:, ports] ** 2
    np.testing.assert_allclose(ours / ours.mean(), powers / powers.mean(), atol=1e-3)


def draw(*shape, dtype=torch.complex128, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def test_the_quick_path_matches_torchoptics():
    spec = rig.spec(side=13, layers=3)
    phases = draw(3, 13, 13, dtype=torch.float64)
    phases[0] = 0
    first, into, out = draw(4, 1, 13, 13), draw(1, 1, 1, 169, seed=1), draw(1, 1, 5, 169, seed=2)
    held = torch.exp(1j * phases[1:]).expand(4, -1, -1, -1)
    stack = Stack(spec, rig.WAVELENGTH_M, torch.complex128)
    ours = stack.between(into, InputState(torch.cat([first, held], 1)), out)
    peer = PeerStack(spec, rig.WAVELENGTH_M, -phases)
    theirs = peer((first.flatten(1) * into.flatten()).conj()).conj() @ out[0, 0].T
    assert_close(ours[:, 0, :, 0], theirs)


@pytest.mark.parametrize("side", [4, 13])
def test_a_twin_gives_the_same_values_and_gradients_by_either_path(side):
    spec = rig.spec(side=side, layers=3)
    layout = Layout(frequency_hz=28e9, tones_hz=(0, 1e6), tx=2, rx=3, surfaces={"sim": spec})
    model = Network(layout, "offset", 2).requires_grad_(False)
    for seed, parameter in enumerate(model.parameters()):
        parameter.copy_(0.1 * draw(*parameter.shape, dtype=parameter.dtype, seed=seed))
    codes = torch.tensor(layout.random_codes(5, np.random.default_rng(0))["sim"]).long()
    codes[:, 1:] = codes[:1, 1:]
    results = []
    for kind in (InputState, SurfaceState):
        response = torch.tensor(spec.table).cfloat()[codes].requires_grad_()
        heard = model({"sim": kind(response, codes)})
        (slope,) = torch.autograd.grad(heard.abs().square().sum(), response)
        results.append((heard, slope[:, 0], slope[:, 1:].sum(0)))
    for quick, plain in zip(*results, strict=True):
        assert (quick - plain).norm() < 1e-4 * plain.norm()
