"""A sample on every layer, and regression."""

import numpy as np
import pytest
import torch

from hil.calibration.models import Network
from hil.calibration.models.lookup import LookupPass
from hil.calibration.states import SurfaceState, states_of
from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.training.trainers import train_on_model
from tests.diffractive import rig

TABLES = {"model.input": "tables", "fading.continuous": False}
SMALL = {"fading.surfaces.sim.rows": 8, "fading.surfaces.sim.cols": 8}


def scrambled(changes):
    plan = rig.plan(TABLES | changes)
    system = plan.new_system(plan.layout).eval()
    system.surfaces.scramble(np.random.default_rng(0))
    return system, plan.task.test.batch(slice(20), "cpu")[0]


@pytest.mark.parametrize("side", [6, 8, 12])
def test_each_cell_follows_one_pixel_alone(side):
    system, _ = scrambled({"fading.surfaces.sim.rows": side, "fading.surfaces.sim.cols": side})
    one_lit = torch.cat([torch.zeros(1, 64), torch.eye(64)]).view(-1, 8, 8)
    codes = system.states(one_lit)["sim"].codes
    moved = (codes[1:] != codes[0]).any(1).flatten(1)  # [pixels, cells]
    assert moved.sum(0).max() == 1
    # With that pixel kept, no change to the others reaches the cell.
    cells, pixels = moved.T.nonzero().T
    pictures = torch.rand(len(cells), 64, generator=torch.Generator().manual_seed(0))
    pictures[range(len(cells)), pixels] = 1
    mixed = system.states(pictures.view(-1, 8, 8))["sim"].codes.flatten(2)
    assert len(cells) > 0.9 * side**2
    assert mixed[range(len(cells)), :, cells].equal(codes.flatten(2)[pixels + 1, :, cells])


def test_nothing_but_the_received_powers_decides_the_class():
    """A channel answers with powers of its own, and with phases that change at each call."""
    system, images = scrambled({})
    powers = torch.rand(20, 10, generator=torch.Generator().manual_seed(0))

    def channel(states, symbols):
        return torch.polar(powers.sqrt(), 6 * torch.rand(20, 10))[:, None, None]

    for shown in (images, images.flip(0), 0 * images):
        outputs, tally = system(shown, channel), system.tally()
        torch.testing.assert_close(outputs, powers)
        tally.add(outputs, powers.argmax(1))
        assert tally.value == 1
    assert [p.shape for p in system.parameters()] == [(3, 3, 12, 12)]


def test_the_air_multiplies_pixels():
    """Two pixels' effects on the field add up if they are on one layer, and not on several."""
    pictures = torch.zeros(4, 8, 8)
    pictures[[1, 3], 3, 3] = pictures[[2, 3], 4, 5] = 1
    for layers, adds_up in ((1, True), (3, False)):
        changes = SMALL | {"fading.surfaces.sim.layers": layers}
        system, _ = scrambled(changes)
        system.surfaces.set_codes({"sim": np.indices((3, layers, 8, 8))[0]})
        channel = rig.plan(TABLES | changes).fading("test")
        blank, first, second, both = channel.response(system.states(pictures)).detach()
        product = (both - first - second + blank).norm() / (both - blank).norm()
        assert bool(product < 1e-4) is adds_up


def test_tables_start_transparent_and_are_fixed_on_codes_gradually():
    plan = rig.plan(TABLES | SMALL)
    system, on_codes = plan.new_system(plan.layout), []
    assert len(np.unique(system.surfaces.codes()["sim"])) == 1
    advance = system.on_training_progress

    def watched(done):
        advance(done)
        state = system.surfaces.train()()["sim"]
        on_codes.append(float(((state.response - 1j**state.codes).abs() < 1e-5).float().mean()))

    system.on_training_progress = watched
    settings = plan.experiment.file.training.model_copy(update={"epochs": 2})
    train_on_model(system, plan.fading("training"), plan.task.train, settings)
    assert on_codes[4] < 0.3 < on_codes[12] < 0.9
    assert on_codes[-2] == 1


def test_tables_learn_and_the_stack_does_the_work(tmp_path):
    changes = {"experiment.digital": True, "experiment.controls": ["scrambled"]}
    changes |= {"training.learning_rate": 0.02, "training.surface_learning_rate": 0.2}
    result = rig.run(tmp_path, TABLES | changes | {"data.test_samples": 150})
    accuracy = result["accuracy"]
    assert min(accuracy["over_the_air"], accuracy["digital"]) > 0.8
    assert accuracy["scrambled"] < 0.15
    assert "a trained table of 3 shades" in str(result["tables"])


def test_the_quick_pass_gives_the_twins_first_order_response():
    spec = rig.spec(side=4, layers=3)
    layout = Layout(frequency_hz=28e9, tones_hz=(0, 1e6), tx=2, rx=3, surfaces={"sim": spec})
    model, generator = Network(layout, "offset", 1).requires_grad_(False), torch.Generator()
    for parameter in (*model.parameters(), model.scale):
        parameter.normal_(0, 0.2, generator=generator.manual_seed(parameter.numel()))
    codes = torch.randint(4, (5, 3, 4, 4), generator=generator)
    index = torch.randint(5, (7, 4, 4), generator=generator)
    quick = LookupPass(model, 1)(SurfaceState(model.routes["sim"].table[codes], codes), index)
    shown = np.take_along_axis(codes.numpy(), index.numpy()[:, None], 0)
    plain = model(states_of({"sim": shown}, layout))[..., 1]
    assert (quick - plain).norm() < 1e-4 * plain.norm()


@pytest.fixture
def spots(tmp_path):
    """Pictures of a spot, whose place is the target, in two different units."""
    places = np.random.default_rng(0).uniform(1.5, 5.5, (500, 2))
    pictures = np.exp(-((np.indices((8, 8)) - places[..., None, None]) ** 2).sum(1) / 4)
    np.savez(tmp_path / "spots.npz", x=pictures, y=places * [1, 2] - [0, 20])
    return SMALL | {"data.name": "spots.npz", "data.targets": "values", "model.input": "phase"}


def test_regression_finds_a_spot(spots, tmp_path):
    changes = spots | {"experiment.digital": True, "training.batch_size": 32}
    result = rig.run(tmp_path / "run", changes | {"training.epochs": 6}, data_dir=tmp_path)
    assert result["r2"]["over_the_air"] > 0.9
    assert "ports 0, 1, 2; the last is the reference" in str(result["tables"])


def test_a_value_is_a_share_of_power_whatever_the_level(spots, tmp_path):
    plan = rig.plan(spots, tmp_path)
    system, (pictures, _) = plan.new_system(plan.layout), plan.task.test.batch(slice(1), "cpu")
    low, high = plan.task.train.targets.float().aminmax(dim=0)
    for level in (1e-6, 1):
        fields = level * torch.tensor([1, 9j, -3, *[5] * 7]).view(1, 1, 1, 10)
        values = system(pictures, lambda states, symbols, fields=fields: fields)
        torch.testing.assert_close(values[0], torch.stack([low[0], high[1]]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.shades": 4}, "model.shades has no effect"),
        (TABLES | {"model.input_surface": "sim"}, "model.input_surface has no effect"),
        (TABLES | {"fading.surfaces.sim.tied": "columns"}, "Tables need a control for each cell"),
        ({"data.targets": "inputs"}, "each of the 64 values, and also their reference, needs"),
    ],
)
def test_bad_settings_name_their_cause(changes, message):
    with pytest.raises(InputError, match=message):
        rig.plan(changes)
