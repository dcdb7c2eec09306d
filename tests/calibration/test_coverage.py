"""Probes that cannot determine a twin are told so."""

import numpy as np
import pytest

from hil import calibration
from hil.calibration.fitting.data import Part, parts
from hil.common.errors import InputError
from hil.sounding.designs import design
from tests.calibration.truths import Multiport, layout, sounded, spec

TRUTH = Multiport(layout(1, 1, ris=spec(8, 8)))


def notes(probes):
    return " ".join(calibration.fit(probes, "affine", curve=()).scores.notes)


def test_too_few_patterns_are_refused():
    with pytest.raises(InputError, match="12 distinct patterns"):
        calibration.fit(sounded(TRUTH, 12))


def test_fewer_patterns_than_cells():
    assert "cannot determine 64 cells" in notes(sounded(TRUTH, 40))


def test_column_patterns_fit_well_and_say_what_they_miss():
    columns = np.random.default_rng(0).integers(2, size=(150, 1, 1, 8))
    twin = calibration.fit(sounded(TRUTH, 0, codes={"ris": columns.repeat(8, 2)}), curve=())
    assert twin.scores.nmse_db < -35
    assert "only in 8 groups" in " ".join(twin.scores.notes)
    assert twin.scores.stuck_cells == {}


def test_cells_that_never_change():
    codes = TRUTH.layout.random_codes(200, np.random.default_rng(0))
    codes["ris"][:, :, 0] = 0
    assert "8 of the 64 cells never change" in notes(sounded(TRUTH, 0, codes=codes))


def test_enough_patterns_need_no_note():
    assert notes(sounded(TRUTH, 200)) == ""


@pytest.mark.parametrize("bits", [1, 2, 3])
def test_the_orthogonal_design_is_orthogonal_where_the_fit_trains(bits):
    surface = spec(3, 5, bits)
    codes = design(layout(ris=surface), 20, "orthogonal", seed=0)["ris"]
    responses = np.array(surface.table)[codes[parts(20) == Part.TRAIN].reshape(16, 15)]
    assert np.allclose(responses.conj().T @ responses, 16 * np.eye(15))


def test_patterns_are_distinct_or_refused():
    tiny = layout(ris=spec(1, 5))
    assert len(np.unique(design(tiny, 32, "random", 0)["ris"], axis=0)) == 32
    with pytest.raises(InputError, match="fewer than 33 distinct"):
        design(tiny, 33, "random", 0)
