"""Twins that release 0.2.0 fitted to power and to a wide band. Never regenerate them.

`power` is of `POWER_TRUTH` at an SNR of 20 dB. `power-noise` is of `tests/files/noise.csv`.
The middle tone of `wideband` is 30 dB cleaner than the other two.
"""

from pathlib import Path

import numpy as np
import pytest

from hil import calibration
from tests.calibration.truths import Multiport, layout, sounded, spec

STORED = Path(__file__).parent / "version-1-twins"
POWER_TRUTH = Multiport(layout(1, 1, ris=spec(4, 4)), static=3)


@pytest.mark.parametrize("name", ["power", "power-noise", "wideband"])
def test_each_predicts_as_it_did(name):
    twin = calibration.load_twin(STORED / name)
    with np.load(STORED / "predictions.npz") as then:
        predicted = twin.predict(twin.references.codes)
        assert predicted == pytest.approx(then[name], abs=1e-4 * twin.level)


def test_a_power_twins_scores_move_to_the_scale_of_the_mean():
    twin, probes = calibration.load_twin(STORED / "power"), sounded(POWER_TRUTH, 500, 20, seed=2)
    measured = np.abs(probes.response)
    error_power = np.mean((np.abs(twin.predict(probes.codes)) - measured) ** 2)
    assert twin.usable
    assert twin.validation_db == pytest.approx(10 * np.log10(error_power / measured.var()), abs=2)
    assert twin.error_power == pytest.approx(0.00378964, rel=1e-4)  # as 0.2.0 gave it


def test_a_power_twin_of_noise_is_not_usable():
    twin = calibration.load_twin(STORED / "power-noise")
    assert twin.validation_db == pytest.approx(0, abs=1)
    assert not twin.usable


def test_scores_on_one_tone_leave_the_models_tried():
    twin = calibration.load_twin(STORED / "wideband")
    assert twin.usable
    assert list(twin.scores.candidates) == ["affine", "affine by state"]
    assert min(twin.scores.candidates.values()) > -15
