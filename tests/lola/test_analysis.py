"""The analysis, against closed forms, SciPy and plain search."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from hil.planning import packets
from hil.planning.accuracy import FeatureQuantiser, expected, expected_unequal
from hil.planning.budget import Budget
from hil.planning.mixture import BlockMixture, Mixture, accuracy_bound
from hil.planning.settings import RoundSettings
from hil.planning.surrogates import Surrogate
from tests.lola.rig import draws

snrs = st.floats(-10, 30).map(lambda snr_db: 10 ** (snr_db / 10))
payloads = st.integers(1, 600)
modes = st.sampled_from(["multi-view", "multi-snapshot"])


@given(st.integers(1, 2000), payloads, snrs)
def test_the_packet_error_is_equation_9(length, bits, snr):
    x = math.log(2) * math.sqrt(length / (1 - (1 + snr) ** -2))
    x *= math.log2(1 + snr) - bits / length
    assert packets.packet_error(length, bits, snr) == pytest.approx(stats.norm.sf(x), rel=1e-6)


@given(payloads, snrs)
def test_each_rule_of_thumb_gives_the_shortest_length_that_meets_it(bits, snr):
    for length, error in (
        (packets.urllc_length(bits, snr), 1e-5),
        (packets.shannon_length(bits, snr), 0.5 + 1e-9),
    ):
        assert packets.packet_error(length, bits, snr) <= error
        assert length == 1 or packets.packet_error(length - 1, bits, snr) > error


@pytest.mark.parametrize("limit_db", [-10, 0, 6])
def test_inversion_spends_just_the_power_limit(limit_db):
    settings = RoundSettings(power_limit_db=limit_db)
    power = integrate.quad(lambda gain: math.exp(-gain) / gain, settings.threshold, np.inf)[0]
    assert 10 * math.log10(power) == pytest.approx(limit_db, abs=1e-6)
    assert settings.active == pytest.approx(stats.expon.sf(settings.threshold))


def test_views_are_counted_exactly():
    assert math.floor((1e-3 - 80 / 1e5) / 1e-4) == 1  # what floats make of it
    assert RoundSettings(mode="multi-snapshot").budget().views(np.array([80])) == 2


@given(modes, st.integers(0, 9), st.integers(0, 50), st.integers(1, 8), st.integers(1, 300))
def test_the_views_fit_the_deadline_and_one_more_would_not(mode, pilots, switch_us, tones, length):
    us = Fraction(1, 10**6)
    rate_hz = Fraction(250_000)
    budget = Budget(mode, 1000 * us, 70 * us, rate_hz, 999, pilots, switch_us * us, 30 * us, tones)
    slot_us = switch_us + 4 * tones * math.ceil((pilots + length) / tones)

    def round_us(views):
        return 30 + (70 + views * slot_us if mode == "multi-view" else 70 * views + slot_us)

    (views,) = budget.views(np.array([length])).tolist()
    assert round_us(views + 1) > 1000
    if views:
        assert budget.latency_ms(length, views) == round_us(views) / 1000 <= 1


def test_the_papers_mixture():
    mixture = BlockMixture.of(5, 20)
    assert mixture.means[1].tolist() == [1] * 4 + [-1] * 4 + [1] * 12
    assert mixture.least_gain == pytest.approx(8 * 4 / 3)
    assert BlockMixture.of(3, 10, gain=4).gains == pytest.approx(4 - 4 * np.eye(3))
    two = BlockMixture.of(2, 20)
    assert two.accuracy(3) == pytest.approx(stats.norm.cdf(np.sqrt(np.arange(4) * 80 / 3) / 2))


def test_unequal_blocks_have_the_accuracy_of_their_draws():
    mixture = BlockMixture.of(7, 10)
    values, labels = draws(mixture, 210_000)
    pooled = values.reshape(2, -1, 10).mean(0)
    nearest = ((pooled[:, None] - mixture.means) ** 2).sum(2).argmin(1)
    assert (mixture.scores(pooled).argmax(1) == nearest).all()
    assert np.mean(nearest == labels[: len(pooled)]) == pytest.approx(
        mixture.accuracy(2)[2], abs=0.004
    )
    assert Mixture.fit(values, labels).gains == pytest.approx(mixture.gains, abs=0.15)


@given(st.integers(2, 30), st.integers(0, 40), st.none() | st.floats(0.01, 50))
def test_lemma_1_is_a_bound(classes, spare, gain):
    mixture = BlockMixture.of(classes, classes + spare, gain)
    assert (accuracy_bound(classes, mixture.least_gain, 12) <= mixture.accuracy(12) + 1e-12).all()


@given(modes, st.integers(0, 12), st.floats(0, 1))
def test_arrivals_are_binomial(mode, views, success):
    table = np.linspace(0.1, 1, 13) ** 0.5
    wanted = stats.binom.pmf(np.arange(13), views, round(success, 6)) @ table
    if mode == "multi-snapshot":
        wanted = success * table[views] + (1 - success) * table[0]
    found = expected(table, mode, np.array([views]), np.array([success]))
    assert found == pytest.approx(wanted, abs=1e-5)
    assert expected_unequal(table, mode, views, np.full((2, 3), success)) == pytest.approx(found[0])


def test_unequal_sensors_take_the_slots_in_turn():
    table, success = np.array([0.1, 0.5, 0.7, 0.9]), np.array([[1.0, 0.0], [0.0, 1.0]])
    assert expected_unequal(table, "multi-view", 3, success) == pytest.approx((0.7 + 0.5) / 2)


@pytest.mark.parametrize("mode", ["multi-view", "multi-snapshot"])
@given(
    payloads, snrs, st.integers(2, 20), st.floats(0.2, 30), st.integers(3, 60), st.integers(1, 9)
)
def test_the_propositions_find_their_surrogates_maximum(
    mode, bits, snr, classes, gain, tenths_ms, sensing
):
    settings = RoundSettings(mode=mode, deadline_ms=tenths_ms / 10, sensing_ms=sensing / 50)
    surrogate = Surrogate(settings.budget(), bits, snr, classes, gain)
    assume(surrogate.longest >= 1)
    # The logarithms of equations 28 and 38, as printed.
    d, uses, sensing_uses = np.arange(1, surrogate.longest + 1), 10 * tenths_ms, 2 * sensing
    psi_t = math.log(2) * 1.7 * np.sqrt(d / (1 - (1 + snr) ** -2)) * (np.log2(1 + snr) - bits / d)
    psi_i = 1.7 * math.sqrt(gain) / 2 * np.sqrt((uses - d) / sensing_uses)
    factor = (uses - sensing_uses) / d
    if mode == "multi-snapshot":
        factor = special.expit(psi_i) - (classes - 1) / classes
    objective = np.log(factor.clip(1e-300)) + special.log_expit(psi_t)
    found = surrogate.best_length()
    assert objective[found - 1] == pytest.approx(objective.max(), abs=1e-9)
    assert surrogate.log_objective(found) == pytest.approx(objective.max(), abs=1e-9)


@given(st.integers(1, 16), st.floats(-2, 3))
def test_a_feature_is_quantised_to_within_half_a_step(bits, value):
    quantiser = FeatureQuantiser(-2.0, 3.0, bits)
    assert 0 <= quantiser.levels(np.array(value)) < 2**bits
    assert abs(quantiser(np.array(value)) - value) <= 2.5 / 2**bits + 1e-12
