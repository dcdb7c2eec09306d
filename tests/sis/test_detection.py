"""Constellations, detectors and error counts, against closed forms and brute force."""

import itertools
from typing import get_args

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.stats import binomtest, chisquare, norm

from hil.systems.sis import objectives
from hil.systems.sis.detection import most_likely
from hil.systems.sis.errors import Count
from hil.systems.sis.modulation import Modulation, block_data, constellation
from tests.sis import rig


@pytest.mark.parametrize("name", get_args(Modulation))
def test_nearest_points_differ_in_one_bit(name):
    points = constellation(name).numpy()
    distance = np.abs(points[:, None] - points) + 9 * np.eye(len(points))
    first, second = np.nonzero(distance < distance.min() * 1.01)
    assert set(first) == set(range(len(points)))
    assert set(np.bitwise_count(first ^ second)) == {1}
    assert np.mean(np.abs(points) ** 2) == pytest.approx(1)


def test_block_data_is_uniform_and_unrelated_between_neighbours():
    labels = block_data(torch.arange(2000), 32, 8)
    for pairs in (labels[:, ::2] * 8 + labels[:, 1::2], labels[::2] * 8 + labels[1::2]):
        assert chisquare(np.bincount(pairs.flatten(), minlength=64)).pvalue > 1e-3


def closed_form(name, snr):
    order = len(constellation(name))
    if name.endswith("qam"):
        axis = 2 * (1 - order**-0.5) * norm.sf(np.sqrt(3 * snr / (order - 1)))
        return 1 - (1 - axis) ** 2
    reach = snr * np.sin(np.pi / order) ** 2  # Craig's integral
    return quad(lambda a: np.exp(-reach / np.sin(a) ** 2), 0, np.pi - np.pi / order)[0] / np.pi


def counted(link, channel, blocks=4096):
    numbers, tally = torch.arange(blocks), link.tally()
    with torch.no_grad():
        link.after_training(channel)
        tally.add(link(numbers, channel), numbers)
    return tally


@pytest.mark.parametrize(
    ("name", "snr_db"), [("4qam", 7), ("16qam", 14), ("64qam", 20), ("bpsk", 3), ("8psk", 12)]
)
def test_a_noise_only_link_has_the_closed_form_error_rate(name, snr_db):
    snr = 10 ** (snr_db / 10)
    tally = counted(rig.system(modulation=name), rig.Fixed(np.diag([1j, -1]), 0.5 / snr))
    facts = tally.facts()
    assert tally.value == pytest.approx(closed_form(name, snr), rel=0.05)
    assert facts["evm"] == pytest.approx(snr**-0.5, rel=0.02)
    assert facts["bits_per_use"] == pytest.approx(2 * np.log2(1 + snr), rel=0.02)
    if name == "4qam":
        assert facts["ber"] == pytest.approx(norm.sf(snr**0.5), rel=0.05)


def test_joint_detection_undoes_a_mixing_that_defeats_each_antenna():
    channel = rig.Fixed([[1, 1.2], [1.1j, -0.9j]], 1e-3)
    assert counted(rig.system(), channel, 64).value > 0.3
    for knowledge in ("mean", "pilots"):
        link = rig.system(detector="joint", knowledge=knowledge, modulation="64qam")
        assert counted(link, rig.Fixed(channel.matrix[0, 0], 1e-4), 64).value == 0


@pytest.mark.parametrize(("name", "streams"), [("4qam", 4), ("64qam", 2)])
def test_the_joint_search_finds_what_brute_force_does(name, streams):
    generator, points = torch.Generator().manual_seed(0), constellation(name)
    response = torch.randn(5, 2, 4, streams, dtype=torch.complex64, generator=generator)
    received = torch.randn(5, 3, 2, 4, dtype=torch.complex64, generator=generator)
    every = torch.tensor(list(itertools.product(range(len(points)), repeat=streams)))
    images = torch.einsum("btrs,ks->btkr", response, points[every])
    best = (received[..., None, :] - images[:, None]).abs().square().sum(-1).argmin(-1)
    assert torch.equal(most_likely(received, response, points), every[best])


def test_the_svd_gap_is_the_least_squares_misfit():
    response = torch.tensor([[2j, 0.5], [0.1, 0.3j]])[None, None]
    target = torch.tensor([[1.0, 0.5]])
    wanted = torch.diag(target[0]).flatten().numpy()
    misfit = np.linalg.lstsq(response.reshape(4, 1).numpy(), wanted)[1][0] / (wanted @ wanted)
    assert float(objectives.svd_gap(response, target)) == pytest.approx(misfit, rel=1e-4)


def interval(errors, trials_a_block, fades=False):
    count = Count(fades)
    count.add(np.array(errors), trials_a_block)
    return count.interval()


def test_intervals_are_wilsons_for_single_errors_and_wider_for_bursts():
    for errors, count, trials in (
        ([1] * 20 + [0] * 980, 20, 10_000),
        ([10] * 2 + [0] * 998, 2, 1000),
    ):
        wilson = binomtest(count, trials).proportion_ci(method="wilson")
        assert interval(errors, 10) == pytest.approx(wilson, rel=0.01)
    assert interval([0] * 1000, 10, fades=True) == pytest.approx((0, 3 / 1000), rel=0.01)
    assert interval([0] * 1000, 10) == pytest.approx((0, 3 / 10_000), rel=0.01)
