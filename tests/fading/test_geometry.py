"""The links of a fading model, against their stated statistics and against free space."""

import numpy as np
import pytest
import torch

from hil.calibration.states import states_of
from hil.channels.seam import through
from hil.common.errors import InputError
from tests.minn import rig


def fading(**settings):
    return {f"fading.{key}": value for key, value in settings.items()}


def links(overrides, count=4000, draws="test"):
    channel = rig.plan(overrides).fading(draws)
    return channel.model.draw(count, channel.generator)


def decibels(values):
    return 10 * np.log10(float(values.abs().square().mean()))


@pytest.mark.parametrize("scatterers", [0, 30])
def test_each_link_has_its_own_factor_and_unit_power(scatterers):
    factors = fading(tx_k_db=13, rx_k_db=7, direct_k_db=3, direct_db=20, normalise=False)
    drawn = links(factors | fading(scatterers=scatterers))
    for link, k_db, level_db in ((*drawn.into, 13, 0), (*drawn.out, 7, 0), (drawn.direct, 3, 20)):
        assert decibels(link) == pytest.approx(level_db, abs=0.15)
        assert decibels(link.mean(0)) - decibels(link - link.mean(0)) == pytest.approx(
            k_db, abs=0.25
        )


def test_unnormalised_cells_each_add_the_transmit_snr():
    channel = rig.plan(fading(normalise=False, direct_db=None)).fading("test")
    codes = channel.layout.random_codes(4000, np.random.default_rng(0))
    response = channel.response(states_of(codes, channel.layout))
    assert decibels(response) == pytest.approx(10 * np.log10(9), abs=0.2)


def test_a_seed_of_its_own_keeps_the_room_over_the_experiments_seeds():
    def room(training_seed, **own):
        overrides = fading(scatterers=2, fresh=False, **own) | {"experiment.seed": training_seed}
        return links(overrides, 1).into[0]

    assert room(1, seed=2).equal(room(2))
    assert not room(1).equal(room(2))
    with pytest.raises(InputError, match="a room that stays"):
        links(fading(seed=2))


def test_a_saleh_valenzuela_link_has_the_rank_of_its_scatterers_and_can_hold_still():
    room = fading(scatterers=2, ricean_k_db=-100, fresh=False)
    drawn = links(room)
    assert len(drawn.direct) == 1
    assert np.linalg.matrix_rank(drawn.out[0][0, 0], tol=1e-4) == 2
    assert torch.equal(drawn.direct, links(room, draws="training").direct)
    assert not torch.equal(drawn.direct, links(room | {"experiment.seed": 1}).direct)


def test_a_moving_receiver_meets_free_space_where_it_stands():
    moving = fading(rx_range_m=[0.1, 0.2, 0], ricean_k_db=200, normalise=False)
    layout, drawn = rig.plan(moving).layout, links(moving)
    rx_m, tx_m = np.array(layout.antennas.rx_m), np.array(layout.antennas.tx_m)
    shift_m = drawn.rx_m.numpy() - rx_m.mean(0)
    assert shift_m.std(0) == pytest.approx(np.array([0.1, 0.2, 0]) / 3**0.5, abs=0.003)
    nominal_m = np.linalg.norm(rx_m[:, None] - tx_m, axis=-1)
    distance_m = np.linalg.norm(shift_m[:, None, None] + rx_m[:, None] - tx_m, axis=-1)
    wanted = nominal_m / distance_m * np.exp(-2j * np.pi * distance_m / layout.wavelength_m)
    assert np.abs(drawn.direct[:, 0].numpy() - wanted).max() < 1e-3
    assert torch.allclose(drawn.into[0], drawn.into[0][:1], atol=1e-6)
    assert not torch.equal(drawn.rx_m, links(moving, draws="training").rx_m)


@pytest.mark.parametrize("layers", [1, 3])
def test_carrying_the_symbols_equals_the_response_times_them(layers):
    channel = rig.plan({"fading.surfaces.ris.layers": layers}).fading("test")
    model, generator = channel.model, channel.generator
    states = states_of(channel.layout.random_codes(6, np.random.default_rng(0)), channel.layout)
    held = model.draw(6, generator)
    symbols = torch.randn(6, 1, 1, 2, dtype=torch.complex64, generator=generator)
    wanted = through(model.response(held, states), symbols)
    assert torch.allclose(model.carry(states, symbols, generator, held), wanted, atol=1e-5)


def test_an_array_spells_out_its_antennas():
    array = {"centre_m": [1, 0, 0], "count": 2, "step_m": [0, 0.5, 0], "rows": 2}
    layout = rig.plan({"fading.antennas.rx_m": array | {"row_step_m": [0, 0, 1]}}).layout
    assert layout.antennas.rx_m == (
        (1, -0.25, -0.5),
        (1, 0.25, -0.5),
        (1, -0.25, 0.5),
        (1, 0.25, 0.5),
    )
    with pytest.raises(InputError, match="need row_step_m"):
        rig.plan({"fading.antennas.rx_m": array})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rx_range_m": [0.5, 0, 0]}, "pass the plane of ris"),
        ({"rx_range_m": [0.1, 0, 0], "fresh": False}, "cannot keep one Rayleigh fade"),
        ({"direct_db": None, "direct_k_db": 3}, "needs direct_db"),
        ({"test_channels": 3}, "needs channels_file"),
        ({"channels_file": "a.npz"}, "direct_db cannot change the channels"),
    ],
)
def test_a_table_that_contradicts_itself_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        rig.plan(fading(**settings))
