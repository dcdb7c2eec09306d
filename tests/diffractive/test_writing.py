"""Samples as shades, and shades as states that the cells can take."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from hil.calibration.stack import Stack
from hil.common.cells import ideal_table
from hil.common.errors import InputError
from hil.systems.diffractive.writing import Picture, ShadeTable
from tests.diffractive import rig


def written(shade, table=None, modulation="amplitude", range_deg=180):
    pen = ShadeTable(rig.spec(table), modulation, range_deg, continuous=False)
    return pen(torch.full((1, 8, 8), float(shade)))


@given(st.integers(1, 5), st.sampled_from(["amplitude", "phase"]), st.integers(0, 99))
def test_every_cell_takes_a_value_of_its_table(bits, modulation, seed):
    rng = np.random.default_rng(seed)
    table = np.array(ideal_table(bits)) * rng.uniform(0.7, 1, 2**bits)
    pen = ShadeTable(rig.spec(table), modulation, 180, continuous=False)
    state = pen(torch.tensor(rng.random((3, 8, 8))))
    assert_close(state.response, torch.tensor(table[state.codes.numpy()]).cfloat())
    assert len(state.codes.unique()) > 1


@pytest.mark.parametrize("bits", [1, 2, 3, 8])
def test_neighbours_of_full_magnitude_cancel_in_the_dark(bits):
    assert abs(written(0, ideal_table(bits)).response.mean()) < 1e-6
    assert written(1, ideal_table(bits)).codes.unique().tolist() == [0]


def test_phase_only_cells_cast_the_field_of_a_true_amplitude_mask():
    spec = rig.spec(side=28)
    down, along = torch.meshgrid(*[torch.linspace(-1, 1, 28)] * 2, indexing="ij")
    ring = torch.exp(-(((down.hypot(along) - 0.5) / 0.2) ** 2))[None]
    cells = ShadeTable(spec, "amplitude", 180, continuous=True)(ring).response
    assert_close(cells.abs(), torch.ones(1, 1, 28, 28))
    ours, mask = (
        Stack(spec, rig.WAVELENGTH_M)(
            torch.ones(1, 1, 784), torch.cat([first, torch.ones_like(cells)], 1)
        )
        for first in (cells, ring[None].cfloat())
    )
    assert (ours - mask).norm() < 0.1 * mask.norm()


def test_cells_that_dim_show_each_shade_themselves():
    for code, shade in enumerate([0, 1 / 3, 2 / 3, 1]):
        assert written(shade, [0, 1j / 3, 2j / 3, 1j]).codes.unique().tolist() == [code]
    assert written(0.5, [0, 1]).response.mean() == 0.5


def test_the_small_errors_of_a_fitted_table_change_neither_end():
    fitted = np.array(ideal_table(2)) * [0.97, 1.02j**0.02, 1.04, 0.99] * np.exp(0.4j)
    for shade in (0, 1):
        assert torch.equal(written(shade, fitted).codes, written(shade).codes)


def test_phase_follows_the_shade_through_a_table_in_any_order():
    degrees = np.array([100, 10, 190, 55, 145])
    table = np.exp(1j * np.deg2rad(degrees))
    codes = [written(shade, table, "phase").codes.unique().item() for shade in np.linspace(0, 1, 5)]
    assert degrees[codes].tolist() == [10, 55, 100, 145, 190]


@pytest.mark.parametrize(("table", "range_deg"), [([0.01j, 1], 180), (ideal_table(2), 30)])
def test_phases_that_the_cells_lack_are_refused(table, range_deg):
    with pytest.raises(InputError, match="cannot show a picture by phase"):
        written(1, table, "phase", range_deg)


def fitted(inputs, margin=0):
    return Picture(rig.spec(), rig.split(inputs), margin)(inputs)


def test_pictures_are_trimmed_greyed_and_resized():
    picture = torch.zeros(1, 8, 8)
    picture[0, :4, :2] = 1
    assert_close(fitted(picture), picture)
    assert_close(fitted(torch.nn.functional.pad(picture, [3] * 4), margin=3), picture)
    assert_close(fitted(torch.stack([picture, picture, 0 * picture], 1)), picture * 2 / 3)
    large = picture.repeat_interleave(5, 1).repeat_interleave(3, 2)
    assert_close(fitted(large).round(), picture)


def test_signed_vectors_fill_the_layer_row_by_row():
    shades = fitted(torch.tensor([[-3.0, 1, -1, 1]]))
    assert_close(shades[0], torch.tensor([0, 1, 0.5, 1]).repeat_interleave(16).view(8, 8))


@pytest.mark.parametrize(
    ("shape", "margin", "message"),
    [
        ((65,), 0, "65 values do not fit a layer of 64 cells"),
        ((8,), 1, "samples are vectors"),
        ((6, 9), 3, "leaves nothing of a 6x9"),
        ((2, 2, 2, 2), 0, "picture or a vector"),
        ((1,), 0, "nothing to write"),
    ],
)
def test_samples_that_cannot_be_written_are_refused(shape, margin, message):
    with pytest.raises(InputError, match=message):
        fitted(torch.rand(1, *shape), margin)
