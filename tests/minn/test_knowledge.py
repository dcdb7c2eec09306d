"""An estimate of the cascade, against the links that made it and against least squares' error."""

import numpy as np
import pytest
import torch

from hil.channels.knowledge import Knowledge
from hil.channels.models import one_fade
from tests.minn import rig


def estimates(overrides, probes=None, fades=400):
    """The estimated and the exact parts of the same fades, with those fades and the estimator."""
    plan = rig.plan(overrides)
    channel = plan.fading("test")
    paid, free = (Knowledge(plan.layout, k, probes, True, 1).eval() for k in ("estimated", "free"))
    with one_fade(channel, fades) as links:
        return paid(channel, links, fades), free(channel, links, fades), links, paid


def test_the_cascade_is_the_product_of_the_two_links():
    found, _, links, _ = estimates({"fading.snr_db": 200})
    wanted = np.einsum("nrc,nxc->ncrx", links.out[0][:, 0], links.into[0][:, 0])
    assert found[1].numpy() == pytest.approx(wanted.reshape(400, -1), abs=1e-5)
    assert found[0].numpy() == pytest.approx(links.direct.flatten(1).numpy(), abs=1e-5)


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("probes", [16, 64])
def test_each_term_has_the_noise_over_the_probes(layers, probes):
    changes = {"fading.snr_db": 10, "fading.surfaces.ris.layers": layers}
    found, exact, _, knowledge = estimates(changes, probes)
    for part, truth in zip(found, exact, strict=True):
        assert float((part - truth).abs().square().mean()) == pytest.approx(0.1 / probes, rel=0.1)
    assert knowledge.spent.estimates == 400
    # A prediction sums ten terms with that error, and varies by the cells' own terms.
    varying = float(exact[1].abs().square().mean()) * 9
    assert knowledge.spent.nmse_db == pytest.approx(10 * np.log10(1 / probes / varying), abs=0.5)


def test_too_few_probes_give_a_part_of_the_cascade_and_no_wild_terms():
    found, exact, _, knowledge = estimates({"fading.snr_db": 30}, probes=6)
    assert found[1].abs().square().mean() < exact[1].abs().square().mean()
    assert -8 < knowledge.spent.nmse_db < 2


def test_a_held_fade_is_the_one_that_carries_the_symbols_and_then_passes():
    plan = rig.plan({"fading.snr_db": 200})
    channel, symbols = plan.fading("test"), torch.ones(5, 1, 1, 2) + 0j
    with one_fade(channel, 5) as links:
        received = channel({}, symbols)
    assert torch.allclose(received[:, 0], links.direct.sum(-1), atol=1e-6)
    assert not torch.allclose(received, channel({}, symbols), atol=1e-2)
