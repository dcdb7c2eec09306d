"""Autograd through the fading channel, against equations 23 to 27 of the paper."""

from functools import reduce

import numpy as np
import pytest
import torch
from torch.autograd.functional import jacobian

from hil.calibration.states import SurfaceState
from hil.channels.models import one_fade
from tests.minn import rig

CELLS = 9


def hop(spec, wavelength_m):
    """Equation 4, with the wavelength in its exponent and the sign of a measured delay."""
    first, second = spec.positions_m()[:2]
    distance_m = np.linalg.norm(second[:, None] - first, axis=-1)
    weight = spec.gap_m * np.prod(spec.pitch_m) / distance_m**2
    turn = np.exp(-2j * np.pi * distance_m / wavelength_m)
    return weight * (1 / (2 * np.pi * distance_m) + 1j / wavelength_m) * turn


def derivative(function, at):
    """Of complex outputs by real inputs."""
    parts = jacobian(lambda x: torch.view_as_real(function(x)), at).numpy()
    return parts[:, 0] + 1j * parts[:, 1]


@pytest.fixture(params=[1, 3], ids=["RIS", "SIM"])
def case(request):
    """A function of the symbols and the responses, and the paper's matrices for one held fade."""
    layers = request.param
    changes = {"fading.surfaces.ris.layers": layers, "fading.surfaces.ris.gap_m": 0.11}
    plan = rig.plan(changes | {"fading.snr_db": 200})
    channel, spec = plan.fading("test"), plan.layout.surfaces["ris"]

    def received(symbols, responses):
        state = SurfaceState(responses.view(1, *spec.shape))
        return channel({"ris": state}, symbols.view(1, 1, 1, -1)).flatten()

    generator = torch.Generator().manual_seed(layers)
    symbols = torch.randn(2, dtype=torch.complex64, generator=generator)
    omega = 2 * torch.pi * torch.rand(layers * CELLS, generator=generator)
    with one_fade(channel, 1) as links:
        direct, into, out = (x[0, 0].numpy() for x in (links.direct, *links.into, *links.out))
        xi = hop(spec, plan.layout.wavelength_m) if layers > 1 else None
        yield received, symbols, omega, (direct, into.conj(), out, xi)


def by_responses(symbols, phi, matrices):
    """Equations 24 and 27: `[rx, layers * cells]`."""
    _, h1, h2, xi = matrices
    layers = [np.diag(layer) for layer in phi.reshape(-1, CELLS)]
    selection = np.eye(CELLS**2)[:, :: CELLS + 1]
    blocks = []
    for m in range(len(layers)):
        before = reduce(lambda field, layer: xi @ layer @ field, layers[:m], h1.conj().T @ symbols)
        after = reduce(lambda left, layer: left @ layer @ xi, layers[:m:-1], h2)
        blocks.append(np.kron(before[None], after) @ selection)
    return np.hstack(blocks)


def test_equation_23_the_slope_against_the_symbols(case):
    received, symbols, omega, (direct, h1, h2, xi) = case
    phi = torch.exp(-1j * omega)
    first, *others = (np.diag(layer) for layer in phi.numpy().reshape(-1, CELLS))
    stack = reduce(lambda product, layer: layer @ xi @ product, others, first)
    wanted = h2 @ stack @ h1.conj().T + direct
    for step in (1, 1j):
        found = derivative(lambda x, step=step: received(symbols + step * x, phi), torch.zeros(2))
        assert found == pytest.approx(step * wanted, abs=1e-4 * float(abs(wanted).max()))


def test_equations_24_and_27_the_slope_against_the_responses(case):
    received, symbols, omega, matrices = case
    phi = torch.exp(-1j * omega)
    wanted = by_responses(symbols.numpy(), phi.numpy(), matrices)
    for step in (1, 1j):
        found = derivative(lambda x, step=step: received(symbols, phi + step * x), 0 * omega)
        assert found == pytest.approx(step * wanted, abs=1e-4 * float(abs(wanted).max()))


def test_equations_25_and_26_the_slope_of_a_loss_against_the_phases(case):
    received, symbols, omega, matrices = case
    target = torch.tensor([1, 1j, -0.5])
    omega.requires_grad_()
    error = received(symbols, torch.exp(-1j * omega)) - target
    error.abs().square().sum().backward()
    phi = np.exp(-1j * omega.detach().numpy())
    chain = error.detach().numpy().conj() @ by_responses(symbols.numpy(), phi, matrices)
    wanted = 2 * (chain * -1j * phi).real
    assert omega.grad.numpy() == pytest.approx(wanted, abs=1e-4 * float(abs(wanted).max()))
