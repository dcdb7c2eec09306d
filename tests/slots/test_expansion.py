"""The expansion that training uses, against fields that are known in closed form."""

import pytest
import torch

from hil.systems.slots.expansion import Expansion
from hil.training.trainers import seeded
from tests.slots import rig

with seeded(0, "links"):
    INTO, OUT = torch.randn(2, 64, dtype=torch.complex64)
COUPLING = 0.15j * (torch.diag(torch.ones(63), 1) + torch.diag(torch.ones(63), -1))


def affine(patterns):
    return 3 + patterns.response @ (INTO * OUT)


def coupled(patterns):
    loads = patterns.response
    scattering = torch.eye(64) - loads[..., None] * COUPLING
    return 3 + torch.linalg.solve(scattering, (loads * INTO)[..., None])[..., 0] @ OUT


def error(expanded, true):
    """The rms error on new samples that leave most cells as they are, as digits do."""
    samples = (rig.random_samples(8, 8, count=48) > 0.8).float()
    system = rig.network(samples, slots_per_class=1)
    passed = system.pixels(samples)
    first, others = (system.tables.look_up(system.pixels.shades(p)) for p in passed.split([8, 40]))
    system.expansion.renew(expanded, first)
    terms = system.expansion.terms(system.tables.entries().response)
    fields = system.expansion.constant + system.pixels.summed(terms, passed[8:])
    return (fields - torch.view_as_real(true(others))).detach().square().sum(2).mean().sqrt()


@pytest.mark.parametrize(
    "twin", [affine, lambda patterns: 1j * affine(patterns).real], ids=["field", "magnitude"]
)
def test_it_is_exact_without_coupling(twin):
    assert error(twin, twin) < 1e-4


def test_it_holds_most_of_the_coupling():
    assert error(coupled, coupled) < 0.5 * error(affine, coupled)


def test_a_stored_one_is_renewed_at_the_same_steps():
    unbroken, resumed = Expansion(2, 4), Expansion(2, 4)
    assert [unbroken.step() for _ in range(5)] == [True] + [False] * 4
    resumed.load_state_dict(unbroken.state_dict())
    assert [resumed.step() for _ in range(40)] == [unbroken.step() for _ in range(40)]
