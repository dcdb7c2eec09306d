"""Tied cells: their control numbers, and the patterns that they allow."""

import numpy as np
import pytest

from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Layout
from hil.common.settings import parse


def surface(tied, rows=2, cols=4, **keys):
    table = {"rows": rows, "cols": cols, "table": (1, 1j, -1), "pitch_m": (0.02, 0.02)}
    return parse(SurfaceSpec, {**table, "tied": tied, **keys}, "bench")


FORMS = [
    (None, [[0, 1, 2, 3], [4, 5, 6, 7]]),
    ("columns", [[0, 1, 2, 3], [0, 1, 2, 3]]),
    ("Column", [[0, 1, 2, 3], [0, 1, 2, 3]]),
    ("rows", [[0, 0, 0, 0], [1, 1, 1, 1]]),
    ([1, 2], [[0, 0, 1, 1], [2, 2, 3, 3]]),
    ([[9, 1, 1, 9], [5, 5, 1, 9]], [[2, 0, 0, 2], [1, 1, 0, 2]]),
]


@pytest.mark.parametrize(("tied", "controls"), FORMS)
def test_each_form_numbers_its_controls_layer_by_layer(tied, controls):
    spec = surface(tied, layers=2, gap_m=0.1)
    each = np.max(controls) + 1
    assert spec.controls.tolist() == [controls, np.add(controls, each).tolist()]
    assert spec.control_count == 2 * each
    codes = spec.random_codes(200, np.random.default_rng(0))
    assert np.array_equal(spec.checked(codes, batch=True), codes)
    assert np.array_equal(spec.to_cells(spec.to_controls(codes)), codes)
    assert np.linalg.matrix_rank(codes.reshape(200, -1)) == 2 * each


@pytest.mark.parametrize("tied", [tied for tied, _ in FORMS])
def test_ties_survive_storage(tied):
    layout = Layout(frequency_hz=5e9, tx=1, rx=1, surfaces={"ris": surface(tied)})
    assert Layout.model_validate(layout.model_dump(mode="json")) == layout


@pytest.mark.parametrize(
    ("tied", "cause"),
    [
        ("diagonals", 'give "columns", "rows"'),
        ([0, 2], "a block's size"),
        ([2, 2, 2], "a block's size"),
        ([], "a block's size"),
        ([[0, 1.5]], "group number"),
        ([2, 3], "blocks of 2 x 3 do not fill 2 x 4"),
        ([[0, 1, 2, 3]], "2 rows of 4"),
        ([[0, 1, 2, 3], [0]], "2 rows of 4"),
    ],
)
def test_wrong_ties_are_refused(tied, cause):
    with pytest.raises(InputError, match=cause):
        surface(tied)


@pytest.mark.parametrize("dtype", [np.uint8, int, float])
def test_a_pattern_that_breaks_a_tie_is_refused_with_both_cells(dtype):
    spec, codes = surface("columns"), np.array([[[0, 1, 2, 0], [0, 1, 1, 0]]], dtype)
    cells = "has code 2 at row 0, column 2 and code 1 at row 1, column 2"
    with pytest.raises(InputError, match=f"tied by columns, but the pattern {cells}"):
        spec.checked(codes)
    with pytest.raises(InputError, match=f"pattern 1 {cells}"):
        spec.checked([0 * codes, codes], batch=True)
