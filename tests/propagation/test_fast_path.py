"""Each form of the hop, against the diffraction formula and against torchoptics."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks.optics import PeerStack
from hil.calibration.propagation import (
    convolution,
    diffraction_kernel,
    offset_matrix,
    passive_kernel,
)
from hil.calibration.stack import Stack
from hil.channels.seam import through
from hil.common.cells import ideal_table
from hil.common.geometry import SurfaceSpec

WAVELENGTH_M = 0.01

# Rows, columns and fields that take: a matrix, a DFT by rows, a plain FFT, and pruned FFTs in one
# piece and in uneven pieces.
PATHS = [(5, 8, 3), (19, 23, 2), (7, 41, 2), (41, 9, 50), (9, 38, 157)]


def spec_of(rows, cols, layers=3, gap=3.0, pitch=(0.5, 0.4)):
    return SurfaceSpec(
        layers=layers,
        rows=rows,
        cols=cols,
        table=ideal_table(2),
        pitch_m=tuple(share * WAVELENGTH_M for share in pitch),
        gap_m=gap * WAVELENGTH_M,
    )


def draw(*shape, seed=0, dtype=torch.complex128):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def formula(spec, gap_m=None, shift_m=(0.0, 0.0)):
    """Rayleigh-Sommerfeld `[sources, sinks]`, from the cells' places in space."""
    gap_m = gap_m or spec.gap_m
    sources = spec.positions_m()[0]
    sinks = sources + np.array([gap_m, shift_m[1], shift_m[0]]) @ spec.axes()
    r = np.linalg.norm(sources[:, None] - sinks, axis=-1)
    spread = np.prod(spec.pitch_m) * gap_m / r**2
    return (
        spread * (1 / (2 * np.pi * r) + 1j / WAVELENGTH_M) * np.exp(-2j * np.pi * r / WAVELENGTH_M)
    )


@given(st.integers(1, 9), st.integers(1, 9), st.floats(0.3, 9), st.floats(-1, 1), st.booleans())
def test_a_hop_is_the_formula(rows, cols, gap, shift, dense):
    spec, shift_m = spec_of(rows, cols, gap=gap), np.array([shift, 0.3]) * WAVELENGTH_M
    gap_m = torch.tensor(spec.gap_m, dtype=torch.float64)
    hop = convolution(diffraction_kernel(spec, WAVELENGTH_M, gap_m, torch.tensor(shift_m)), dense)
    fields = draw(2, 3, spec.cells)
    assert_close(hop(fields).numpy(), fields.numpy() @ formula(spec, shift_m=shift_m))


@pytest.mark.parametrize(("rows", "cols", "n"), PATHS)
def test_a_stack_with_a_state_for_each_sample_is_the_formula(rows, cols, n):
    spec = spec_of(rows, cols)
    fields, responses = draw(1, 2, spec.cells), draw(n, *spec.shape, seed=1)
    first, second, third = responses.numpy().reshape(n, 3, 1, -1).swapaxes(0, 1)
    hop = formula(spec)
    wanted = ((fields.numpy() * first) @ hop * second) @ hop * third
    got = Stack(spec, WAVELENGTH_M)(fields.cfloat(), responses.cfloat())
    assert got.dtype == torch.complex64
    assert np.linalg.norm(got.numpy() - wanted) < 1e-6 * np.linalg.norm(wanted)


@pytest.mark.parametrize(("rows", "cols", "n"), PATHS)
def test_values_and_gradients_match_torchoptics(rows, cols, n):
    spec = spec_of(rows, cols)
    phases = (3 * draw(*spec.shape, dtype=torch.float64)).requires_grad_()
    fields, slopes = draw(n, spec.cells, seed=1).requires_grad_(), draw(n, spec.cells, seed=2)
    stack = Stack(spec, WAVELENGTH_M, torch.complex128)
    ours = stack(fields[None], torch.exp(1j * phases)[None])[0]
    peer = PeerStack(spec, WAVELENGTH_M, -phases)
    theirs = peer(fields.conj()).conj()
    assert_close(ours, theirs)
    by_field, by_phase = torch.autograd.grad(ours, (fields, phases), slopes)
    their_by_field, *by_layer = torch.autograd.grad(theirs, (fields, *peer.phases), slopes)
    assert_close(by_field, their_by_field)
    assert_close(by_phase, -torch.stack(by_layer))


@pytest.mark.parametrize(("rows", "cols", "n"), PATHS)
def test_the_transforms_have_the_gradients_of_the_matrix_for_any_kernel(rows, cols, n):
    kernel = draw(2 * rows - 1, 2 * cols - 1).requires_grad_()
    fields, slopes = draw(n, rows * cols, seed=1).requires_grad_(), draw(n, rows * cols, seed=2)
    results = []
    for dense in (False, True):
        out = convolution(kernel, dense)(fields.conj())
        results.append((out, *torch.autograd.grad(out, (kernel, fields), slopes.conj())))
    assert_close(*results)


@pytest.mark.parametrize(("rows", "cols", "n"), PATHS)
def test_gap_and_shift_gradients_are_the_slopes_of_the_formula(rows, cols, n):
    spec = spec_of(rows, cols)
    start_m = np.array([spec.gap_m, 0.001, -0.002])
    fields, weights = draw(n, spec.cells), draw(n, spec.cells, seed=1)
    place_m = torch.tensor(start_m, requires_grad=True)
    hop = convolution(diffraction_kernel(spec, WAVELENGTH_M, place_m[0], place_m[1:]))
    (hop(fields) * weights).real.sum().backward()

    def loss(at_m):
        return (fields.numpy() @ formula(spec, at_m[0], at_m[1:]) * weights.numpy()).real.sum()

    slopes = [(loss(start_m + step) - loss(start_m - step)) / 2e-8 for step in 1e-8 * np.eye(3)]
    np.testing.assert_allclose(place_m.grad, slopes, rtol=1e-5)


def test_carrying_the_feeds_equals_carrying_each_sample():
    spec = spec_of(20, 21)
    stack, responses = Stack(spec, WAVELENGTH_M, torch.complex128), draw(1, *spec.shape)
    feeds, out, symbols = draw(4, spec.cells, seed=1), draw(spec.cells, 3, seed=2), draw(50, 4)
    response = (stack(feeds[None], responses) @ out).mT[None]
    each = stack((symbols @ feeds)[:, None], responses) @ out
    assert_close(through(response, symbols[:, None, None])[:, 0], each)


@pytest.mark.parametrize(("states", "tones"), [(1, 1), (1, 3), (5, 1), (5, 3)])
def test_through_multiplies_each_tone_of_each_block(states, tones):
    response, symbols = draw(states, tones, 2, 4), draw(5, 6, tones, 4, seed=1)
    wanted = (response.numpy()[:, None] * symbols.numpy()[..., None, :]).sum(-1)
    assert_close(through(response, symbols).numpy(), wanted)


@pytest.mark.parametrize("shape", [(8, 11), (22, 22)])
@pytest.mark.parametrize(
    ("gap", "pitch"), [(0.1, 0.5), (0.5, 0.5), (1, 0.5), (1.9, 0.5), (2, 0.5), (2, 0.25), (3, 1.2)]
)
def test_no_gap_or_pitch_gives_gain_and_none_loses_more_than_it_must(shape, gap, pitch):
    spec = spec_of(*shape, gap=gap, pitch=(pitch, pitch))
    gain = torch.linalg.matrix_norm(offset_matrix(passive_kernel(spec, WAVELENGTH_M)), 2)
    assert float(gain) == pytest.approx(min(1, np.linalg.norm(formula(spec), 2)), abs=1e-3)


def test_the_bare_formula_has_gain_at_half_a_wavelength():
    spec = spec_of(22, 22, gap=0.5, pitch=(0.5, 0.5))
    assert np.linalg.norm(formula(spec), 2) == pytest.approx(1.38, abs=0.01)
