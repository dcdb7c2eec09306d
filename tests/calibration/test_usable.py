"""One scale for every score, and one rule for a usable twin."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.noise_logs import noise_log
from hil import calibration
from hil.calibration.fitting.data import Part, parts
from hil.calibration.fitting.scoring import nmse_db
from hil.calibration.fitting.significance import independent_values, p_value, pitman_morgan
from hil.common.errors import RunError
from hil.common.seeds import complex_normal
from tests.calibration.truths import Multiport, layout, sounded, spec


def fit(measurements, model="affine", **options):
    return calibration.fit(measurements, model, curve=(), **options)


def as_power(probes):
    return replace(probes, response=np.abs(probes.response), phase="power")


def turned(response, seed=0):
    turns = np.random.default_rng(seed).random((len(response), 1, 1, 1))
    return response * np.exp(2j * np.pi * turns)


@pytest.mark.parametrize("phase", ["known", "power", "per capture"])
def test_noise_scores_0_db_on_validation_and_held_out_patterns(phase):
    rng, ports = np.random.default_rng(0), layout(ris=spec(4, 4))
    response = 5 + complex_normal(rng, 1000, *ports.shape)
    response = {"known": response, "power": np.abs(response), "per capture": turned(response)}
    twin = fit(
        calibration.Measurements(ports, ports.random_codes(1000, rng), response[phase], phase)
    )
    assert twin.scores.nmse_db == pytest.approx(0, abs=0.3)
    assert twin.validation_db == pytest.approx(0, abs=1)  # 100 patterns scatter by 0.3 dB
    assert not twin.usable


def test_a_phase_that_is_unknown_flatters_no_prediction():
    response = 5 + complex_normal(np.random.default_rng(0), 500, 1, 2, 2)
    mean_turned_at_random = turned(np.full_like(response, 5), seed=1)
    assert nmse_db(turned(response), mean_turned_at_random, "per capture") == pytest.approx(
        0, abs=0.1
    )


def test_a_power_twins_error_power_is_that_of_its_magnitudes():
    truth = Multiport(layout(1, 1), static=10)
    probes = sounded(truth, 1000, snr_db=20)
    noise_power = np.mean((np.abs(probes.response) - np.abs(truth(probes.codes))) ** 2)
    assert fit(as_power(probes)).error_power == pytest.approx(noise_power, rel=0.3)


def test_without_correlation_the_test_is_the_f_test():
    for ratio, freedom in [(0.1, 2), (0.5, 19), (1.3, 100)]:
        assert pitman_morgan(ratio, freedom) == pytest.approx(stats.f.cdf(ratio, freedom, freedom))


@pytest.mark.parametrize("patterns", [2, 3, 10, 50])
@pytest.mark.parametrize("tones", [1, 8])
def test_a_twin_as_good_as_the_mean_passes_no_more_often_than_the_level(patterns, tones):
    """Twice the true effect has exactly the mean's error. The tones are copies of one another."""
    rng, found = np.random.default_rng(patterns), []
    values = independent_values(complex_normal(rng, 100, 1, 1, 1).repeat(tones, 1), "known")
    assert 1.5 < values <= 2
    for _ in range(600):
        effect, noise = complex_normal(rng, 2, patterns, 1, 1, 1).repeat(tones, 2)
        found.append(p_value(effect + noise, 2 * effect, "known", values))
    assert np.mean(np.array(found) < 0.05) < 0.07
    assert np.mean(np.array(found) < 0.005) < 0.012


@pytest.mark.parametrize("index", [0, 1, 2, 7, 8, 9, 14, 15, 16, 23])
def test_a_small_log_of_noise_gives_no_twin(index):
    with pytest.raises(RunError, match="does not beat the mean"):
        fit(noise_log(index)).require_usable()


@pytest.mark.parametrize(
    ("patterns", "snr_db", "power"), [(20, 40, False), (60, 30, True), (600, 0, False)]
)
def test_a_small_or_noisy_honest_log_gives_a_twin(patterns, snr_db, power):
    truth = Multiport(layout(1, 1, ris=spec(1, 3, bits=4)), static=3)
    codes = np.random.default_rng(0).permutation(16**3)[:patterns, None] // [1, 16, 256] % 16
    probes = sounded(truth, 0, snr_db, codes={"ris": codes.reshape(-1, 1, 1, 3)})
    assert fit(as_power(probes) if power else probes).usable


def test_a_glitch_on_a_held_out_pattern_does_not_refuse_a_twin():
    probes = sounded(Multiport(layout()), 200)
    probes.response[np.flatnonzero(parts(200) == Part.HELD_OUT)[0]] *= 100
    assert fit(probes).usable


@pytest.mark.parametrize(
    ("cells", "patterns", "snr_db", "repeats", "advice"),
    [
        ((16, 16), 40, 40, 0, "few for 256 cells: take at least 768"),
        ((4, 5), 200, -30, 30, "Repeats of one pattern differ"),
        ((4, 5), 200, -30, 0, "do not follow the patterns"),
    ],
)
def test_a_refusal_names_its_cause(cells, patterns, snr_db, repeats, advice):
    truth = Multiport(layout(1, 1, ris=spec(*cells)))
    codes = truth.layout.random_codes(patterns, np.random.default_rng(0))["ris"]
    probes = sounded(truth, 0, snr_db, codes={"ris": np.concatenate([codes, codes[:repeats]])})
    with pytest.raises(RunError, match=advice):
        fit(probes).require_usable()


def test_the_models_tried_on_a_wide_band_are_all_scored_on_every_tone():
    """The middle tone is 30 dB cleaner, so a score on it alone would stand out."""
    truth = Multiport(layout(tones=3, ris=spec(3, 3, bits=2)))
    probes = sounded(truth, 120, snr_db=10)
    probes.response[:, 1] = sounded(truth, 120, snr_db=40).response[:, 1]
    scores = fit(probes, "auto").scores
    assert len(scores.candidates) > 1
    assert scores.curve[-1][1] < -30
    assert min(scores.candidates.values()) > scores.candidates[scores.model] - 0.21 > -15


def test_held_out_patterns_are_no_references_and_do_not_choose_them():
    probes = sounded(Multiport(layout()), 200)
    held = parts(200) == Part.HELD_OUT
    spoiled = replace(probes, response=np.where(held[:, None, None, None], 9, probes.response))
    twin, held_out = fit(probes), {codes.tobytes() for codes in probes.codes["ris"][held]}
    assert not held_out & {codes.tobytes() for codes in twin.references.codes["ris"]}
    assert len(held_out & {codes.tobytes() for codes in twin.held_out["ris"]}) == 16
    assert np.array_equal(fit(spoiled).references.response, twin.references.response)


def test_an_update_does_not_start_from_an_unusable_twin():
    truth = Multiport(layout())
    useless = fit(sounded(truth, 100, snr_db=-40))
    assert not useless.usable
    assert list(fit(sounded(truth, 100), start=useless).scores.candidates) == ["affine"]
