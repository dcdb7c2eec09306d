"""What software does to a sample and to the readings, and that it does nothing else."""

import numpy as np
import pytest
import torch

import hil
from hil.common.errors import InputError
from hil.loop.plan import Plan
from tests.slots import rig


@pytest.mark.parametrize("shape", [(5,), (300,), (4, 4), (12, 9), (3, 6, 6)])
def test_each_cell_follows_one_pixel_alone(shape):
    samples = rig.random_samples(*shape)
    system, dark = rig.network(samples), torch.zeros(1, *shape)
    one_lit = torch.eye(dark.numel()).view(-1, *shape)
    blank, lit = rig.written(system, dark), rig.written(system, one_lit)
    moved = lit != blank  # [pixels, slots, cells]
    assert moved.sum(0).max() == 1
    assert moved.any(0).float().mean() == pytest.approx(0.5, abs=0.1)  # the tables are random
    # Nor do pixels act together: many lit ones change just what each of them changes alone.
    many = (samples[:5] > 0.5).float()
    expected = blank + torch.einsum("np,psc->nsc", many.flatten(1), (lit - blank).float())
    assert torch.equal(rig.written(system, many).float(), expected)


def test_a_cell_takes_the_entry_of_the_nearest_shade_in_its_pixels_own_range():
    samples = torch.tensor([[0.0, 100], [1, 500], [0.2, 210], [0.3, 190], [0.8, 390], [9, -9]])
    shades = torch.tensor([[0, 0], [2, 2], [0, 1], [1, 0], [2, 1], [2, 0]])
    system = rig.network(samples[:2], slots_per_class=1)
    tables = system.tables.codes()["ris"].reshape(3, 3, 64)
    for codes, shade in zip(rig.written(system, samples), shades, strict=True):
        for slot, cell in np.ndindex(3, 64):
            pixel = system.pixels.dealt[slot, cell]
            assert codes[slot, cell] == tables[slot, shade[pixel], cell]


def test_a_blank_border_is_left_out_and_the_slots_together_see_the_rest():
    samples = torch.nn.functional.pad(rig.random_samples(10, 10), (3, 3, 3, 3))
    pixels = rig.network(samples).pixels
    assert torch.equal(pixels.used[pixels.dealt].unique(), samples[0].flatten().nonzero()[:, 0])
    assert all(len(deal.unique()) == 64 for deal in pixels.dealt)


def test_the_other_layers_of_a_stack_hold_still():
    stack = hil.Bench(rig.BENCH, {"surfaces.ris.layers": 2, "surfaces.ris.gap_m": 0.05}).layout
    samples = rig.random_samples(8, 8, count=5)
    codes = rig.written(rig.network(samples, stack), samples).flatten(0, 1)
    assert len(codes[:, :64].unique(dim=0)) == 5 * 12
    assert len(codes[:, 64:].unique(dim=0)) == 1


def test_nothing_but_the_received_powers_decides_the_class():
    """Whatever the samples, the tables and the phases are, the same powers give the same scores."""
    powers = rig.random_samples(12, count=20)
    expected = torch.stack([powers[:, 4 * c : 4 * c + 4].sum(1) for c in range(3)], 1)
    for seed, samples in enumerate(rig.random_samples(8, 8, count=60).split(20)):
        system = rig.network(samples)
        system.tables.scramble(rng := np.random.default_rng(seed))
        fields = torch.polar(powers.sqrt(), torch.tensor(rng.uniform(0, 7, (20, 12))).float())
        air = rig.Recorder(lambda codes, fields=fields: fields.flatten())
        scores = system(samples, air)
        torch.testing.assert_close(scores, expected)
        (tally := system.tally()).add(scores, expected.argmax(1))
        assert tally.value == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"surfaces.ris.tied": "columns"}, "cannot show a sample"),
        ({"model.rx_port": 1}, "model.rx_port is 1, but the last port is 0"),
        ({"data.targets": "inputs"}, "this system classifies"),
        ({"experiment.controls": ["fixed_surface"]}, "has no meaning"),
        ({"training.trainer": "fine-tune"}, "no decoder"),
    ],
)
def test_refusals_come_before_a_device_opens(changes, cause, tmp_path, mocker):
    opened = mocker.spy(hil.Bench, "open")
    with pytest.raises(InputError, match=cause):
        hil.run("d2nn-slots", rig.BENCH, overrides=changes, out=tmp_path / "run")
    assert not opened.called


def test_a_fading_model_is_refused():
    fading = {"experiment.system": "d2nn-slots", "model": {}, "data.name": "digits"}
    with pytest.raises(InputError, match="needs a bench"):
        Plan.make("d2nn-mnist", None, fading, None, "cpu")


def test_jitter_is_refused_for_samples_that_are_not_pictures(tmp_path):
    np.savez(tmp_path / "rows.npz", x=rig.random_samples(5).numpy(), y=np.arange(50) % 2)
    changes = {"data.name": "rows.npz", "model.jitter_pixels": 1}
    with pytest.raises(InputError, match="jitter_pixels has no effect"):
        Plan.make("d2nn-slots", None, changes, tmp_path, "cpu")


def test_samples_that_are_all_alike_are_refused():
    with pytest.raises(InputError, match="all alike"):
        rig.network(torch.ones(9, 4, 4))
