"""Each kind of interval holds the truth about 95% of the time."""

import numpy as np
import pytest
import torch
from scipy import stats

from benchmarks.coverage import CASES, coverage
from hil.common import intervals
from hil.training.tally import Accuracy

QUICK = [
    "accuracy, 360 samples",
    "scrambled accuracy, draws differ",
    "reused images, 360 rounds of 4 views",
    "packet loss, 16 random patterns",
    "symbol errors, 256 fades at 20 dB",
    "power, scrambled",
    "squared error",
    "added accuracy, little at 80%",
    "mean of 3 seeds",
]


@pytest.mark.parametrize("name", QUICK)
def test_coverage(name):
    assert 0.92 <= coverage(CASES[name], 1000) <= 0.98


@pytest.mark.parametrize(("count", "trials"), [(0, 10), (3, 10), (10, 10), (9731, 10_000)])
def test_wilsons_interval_is_scipys(count, trials):
    peer = stats.binomtest(count, trials).proportion_ci(method="wilson")
    assert intervals.wilson(count, trials) == pytest.approx(tuple(peer))


def test_a_scrambled_interval_is_as_wide_as_the_spread_between_its_draws():
    rng, tally = np.random.default_rng(0), Accuracy(("right", "wrong"))
    shares = rng.uniform(0.3, 0.7, 20)
    for share in shares:
        decided = torch.from_numpy(rng.random(5000) > share).long()
        for batch in torch.eye(2)[decided].split(2048):
            tally.add(batch, torch.zeros(len(batch), dtype=torch.long))
    students = stats.ttest_1samp(shares, 0).confidence_interval()
    assert tally.interval(20) == pytest.approx(tuple(students), abs=0.005)


def test_rounds_that_all_share_their_images_count_as_few():
    images = np.arange(400).reshape(100, 4).repeat(4, 0)
    right = np.random.default_rng(0).random(100) < 0.7
    found = intervals.share_with_reuse(right.repeat(4)[None], images, np.zeros(400, int))
    assert found == pytest.approx(intervals.wilson(right.sum(), 100), abs=0.003)
