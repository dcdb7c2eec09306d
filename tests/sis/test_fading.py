"""The fading model of two stacks, against whole matrices written out from the paper's equations."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

from hil.calibration.states import states_of
from hil.loop.experiment import Experiment
from tests.sis import rig


def model_and_states(**changes):
    settings = rig.fading(**changes)
    layout = settings.layout()
    states = states_of(layout.random_codes(1, np.random.default_rng(0)), layout)
    return settings.model(layout, 0), states


def diffraction(sources_m, sinks_m, wavelength_m):
    step_m = sinks_m[:, None] - sources_m
    r = np.linalg.norm(step_m, axis=-1)
    weight = wavelength_m**2 / 4 * step_m[..., 0] / r**2
    return (
        weight * (1 / (2 * np.pi * r) + 1j / wavelength_m) * np.exp(-2j * np.pi * r / wavelength_m)
    )


def stacks(layout, states):
    """The matrices P and Q."""
    (a, b), (c, d) = (layout.surfaces[name].positions_m() for name in ("tx", "rx"))
    phi, theta = (states[name].response[0].flatten(1).numpy() for name in ("tx", "rx"))
    tx_m, rx_m = np.array(layout.antennas.tx_m), np.array(layout.antennas.rx_m)
    w1, w2, e1, e2 = (
        diffraction(*ends, layout.wavelength_m) for ends in ((tx_m, a), (a, b), (c, d), (d, rx_m))
    )
    return np.diag(phi[1]) @ w2 @ np.diag(phi[0]) @ w1, e2 * theta[1] @ e1 * theta[0]


def test_the_reduced_draw_matches_the_full_matrix_in_distribution():
    model, states = model_and_states(ricean_k_db=0)
    p, q = stacks(model.layout, states)
    generator, count = torch.Generator().manual_seed(0), 6000
    full = np.array([q @ model.whole_fade(generator).numpy() @ p for _ in range(count)])
    reduced = model(states, count, generator)[:, 0].numpy() / model.gain
    mean = q @ model.link.numpy() @ p
    covariance = np.kron(q @ q.conj().T, p.T @ p.conj()) / 2
    size = covariance.real.max()
    for draws in (full, reduced):
        scatter = (draws - mean).reshape(count, -1)
        assert np.abs(scatter.mean(0)).max() < 0.05 * size**0.5
        assert np.abs(scatter.T @ scatter.conj() / count - covariance).max() < 0.05 * size
        assert np.abs(scatter.T @ scatter / count).max() < 0.06 * size
    least = (np.linalg.svd(draws, compute_uv=False)[:, -1] for draws in (full, reduced))
    assert ks_2samp(*least).pvalue > 0.01


def test_a_fixed_fade_is_the_product_of_the_matrices():
    model, states = model_and_states(fresh=False)
    p, q = stacks(model.layout, states)
    response = model(states, 5, torch.Generator()).numpy() / model.gain
    np.testing.assert_allclose(response[0, 0], q @ model.link.numpy() @ p, rtol=2e-3)


def test_a_plane_line_of_sight_has_rank_one_and_a_spherical_one_has_more():
    for sight, low, high in (("plane", 0, 1e-4), ("spherical", 0.1, 1)):
        values = model_and_states(line_of_sight=sight, ricean_k_db=200)[0].singular_values()[0, 0]
        assert low <= values[1] / values[0] < high


def test_the_presets_snr_is_the_papers_link_budget():
    settings = Experiment.load("sis-4qam").file.fading
    layout = settings.layout()
    loss = layout.wavelength_m / (4 * np.pi * 48) / settings.model(layout, 0).gain
    assert 1 + 120 + 20 * np.log10(loss) == pytest.approx(settings.snr_db, abs=0.3)
