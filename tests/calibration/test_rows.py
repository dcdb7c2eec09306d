"""Which rows of the measurements reach the ordinary fit."""

from dataclasses import replace

import numpy as np
import pytest

from hil import calibration
from hil.calibration.fitting.fit import survey
from hil.common.errors import InputError
from tests.calibration.truths import Multiport, error_db, layout, sounded


def test_missing_rows_are_never_fitted():
    truth = Multiport(layout())
    probes = sounded(truth, 300)
    missing = np.arange(300) % 3 > 0  # too many to pass for outliers
    probes = replace(probes, response=probes.response * ~missing[:, None, None, None])
    twin = calibration.fit(replace(probes, missing=missing), "affine", curve=())
    assert (twin.scores.probes, twin.scores.outliers) == (100, 0)
    assert error_db(twin, truth) < -35


def test_rows_at_different_positions_are_not_one_channel():
    probes = sounded(Multiport(layout()), 100)
    with pytest.raises(InputError, match="azimuth_deg"):
        survey(replace(probes, at={"azimuth_deg": np.arange(100) % 2}))
    still = replace(probes, at={"azimuth_deg": np.full(100, 30.0)})
    assert calibration.fit(still, "affine", curve=()).usable
