"""The multi-view CNN, on a fading model."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import hil
from hil.common.errors import InputError
from hil.data.sets import DataSettings, load_task
from hil.systems.lola.vgg import Vgg16
from tests.lola.rig import DIGITS, planned

CONVOLUTIONAL = DIGITS | {"model.encoder": "convolutional", "model.encoder_channels": [8]}
SMALL_VGG = {"model.decoder_widths": [16], "data.image_size": 32}


@pytest.fixture
def views(tmp_path):
    """A folder laid out as ModelNet's views are: three classes, each of its own colour."""
    rng = np.random.default_rng(0)
    for colour, name in enumerate(("chair", "plant", "sofa")):
        for part, count in (("train", 4), ("test", 3)):
            (folder := tmp_path / "views" / name / part).mkdir(parents=True)
            for view in range(count):
                pixels = rng.integers(60, size=(40, 40, 3)) + 190 * np.eye(3)[colour]
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{view}.png")
    return tmp_path


def test_each_class_keeps_its_own_division_into_train_and_test(views):
    task = load_task(DataSettings(name="views"), views)
    assert (len(task.train), len(task.test), task.classes) == (12, 9, ("chair", "plant", "sofa"))
    Image.new("RGB", (40, 40)).save(views / "views" / "sofa" / "loose.png")
    with pytest.raises(InputError, match="neither the train nor the test folder"):
        load_task(DataSettings(name="views"), views)


def test_vgg16_learns_a_folder_of_views(views):
    overrides = SMALL_VGG | {"training.epochs": 4, "fading.snr_db": 15}
    run = hil.run(
        "lola-vgg16", overrides=overrides, data_dir=views, out=views / "run", report=False
    )
    assert run["accuracy"]["over_the_air"] == 1


def test_vgg16_takes_published_weights_from_a_file_or_the_hub(views, mocker):
    places = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)  # as in timm/vgg16.tv_in1k
    widths = (3, 64, 64, 128, 128, 256, 256, 256, *[512] * 6)
    stored = {"head.fc.bias": torch.zeros(1000)}
    for place, before, after in zip(places, widths, widths[1:], strict=False):
        stored[f"features.{place}.weight"] = torch.full((after, before, 3, 3), place / 64)
        stored[f"features.{place}.bias"] = torch.zeros(after)
    save_file(stored, path := views / "vgg.safetensors")
    plan = planned("lola-vgg16", SMALL_VGG | {"model.weights_file": str(path)}, data_dir=views)
    plan.warm_start(system := plan.new_system(plan.layout))
    assert all(system.sensor.features[place].weight.max() == place / 64 for place in places)
    assert system.sensor.features(torch.zeros(1, 3, 56, 56)).shape == (1, 512, 1, 1)

    download = mocker.patch("huggingface_hub.hf_hub_download", side_effect=OSError("no route"))
    with pytest.raises(InputError, match=r"no route.*weights_file"):
        system.sensor.load("timm/vgg16.tv_in1k")
    download.assert_called_once_with("timm/vgg16.tv_in1k", "model.safetensors")
    save_file({"features.0.weight": torch.zeros(3)}, path)
    with pytest.raises(InputError, match="not VGG16's weights"):
        system.sensor.load(path)
    with pytest.raises(InputError, match="at least 32 pixels"):
        Vgg16((28, 28), 20)


def test_a_rounds_views_are_different_images_of_its_class():
    plan = planned("lola-cnn", DIGITS)
    system = plan.new_system(plan.layout)
    rows = system._companions
    assert (rows[:, 0] == np.arange(len(rows))).all()
    assert (system.labels[rows] == system.labels[:, None]).all()
    assert all(len(set(row)) == 32 for row in rows)
    values = torch.linspace(-1, 1, 101)
    assert system._quantised(values).numpy() == pytest.approx(system.quantiser(values.numpy()))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return hil.train("lola-cnn", overrides=CONVOLUTIONAL, out=tmp_path_factory.mktemp("cnn")).path


@pytest.mark.parametrize("mode", ["multi-view", "multi-snapshot"])
def test_the_lookup_table_plans_as_well_as_brute_force(mode, trained, tmp_path):
    overrides = CONVOLUTIONAL | {"model.mode": mode, "fading.snr_db": 4}
    overrides |= {"experiment.start_from": str(trained), "training.epochs": 0}
    run = hil.run("lola-cnn", overrides=overrides, out=tmp_path, report=False)
    rules = run["rules"]["focused"]
    assert rules["theory_best"]["accuracy"] >= rules["brute_force"]["accuracy"] - 0.015
    assert rules["theory_best"]["accuracy"] > rules["shannon"]["accuracy"] + 0.1
    assert rules["theory_best"]["by_theory"] == pytest.approx(
        rules["theory_best"]["accuracy"], abs=0.03
    )
    if mode == "multi-snapshot":
        assert rules["surrogate"]["packet_length"] == rules["theory_best"]["packet_length"]
