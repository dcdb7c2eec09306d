"""The MINN's encoders, and whole runs and studies with a user's own modules and data."""

import sys

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import hil
from hil.common.errors import InputError
from hil.data.sets import Split
from hil.loop.plan import Plan
from hil.systems.networks import NetworkSettings, encoder
from hil.training.weights import load_weights
from tests.small import SMALL_BENCH
from tests.studies.rig import ON_A_BENCH, TINY, write_study

LAB = """
import numpy as np, torch
from torch import nn

def digits(path, classes):
    with np.load(path) as file:
        x, y = torch.tensor(file["x"] / 16), torch.tensor(file["y"])
    return torch.utils.data.TensorDataset(x[y < 100 + classes], y[y < 100 + classes])

def sender(shape, outputs, width):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(width), nn.Tanh(), nn.Linear(width, outputs))

receiver = nn.Linear
"""
OWN = TINY | {
    "data.name": "own.npz",
    "data.factory": "own_lab:digits",
    "data.options.classes": 3,
    "model.encoder": "own_lab:sender",
    "model.encoder_options.width": 12,
    "model.decoder": "own_lab:receiver",
    "model.encoder_widths": [256, 128],  # the defaults, since the factories take none
    "model.decoder_widths": [128, 64],
    "training.epochs": 12,
    "fading.snr_db": 20,
}
SHARED = nn.Sequential(nn.Flatten(), nn.LazyLinear(8))


def shared(shape, outputs):
    return SHARED


@pytest.fixture
def lab(tmp_path, monkeypatch):
    digits = load_digits()
    np.savez(tmp_path / "own.npz", x=digits.images, y=digits.target + 100)
    (tmp_path / "own_lab.py").write_text(LAB)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("METAHIL_ALLOW", "own_lab:digits, own_lab:sender,own_lab:receiver")
    yield tmp_path
    sys.modules.pop("own_lab", None)


def system(**model):
    changes = {f"model.{key}": value for key, value in model.items()}
    plan = Plan.make("minn-fading", None, changes, None, "cpu")
    return plan.new_system(plan.layout)


def test_the_default_networks_keep_the_names_that_stored_models_have():
    names = [name for name in system().state_dict() if not name.startswith("states")]
    layers = ["encoder.2", "encoder.4", "encoder.6", "decoder.1", "decoder.3", "decoder.5"]
    weights = [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]
    assert sorted(names) == sorted([*weights, "decoder.0.power"])


@pytest.mark.parametrize("kind", ["convolutional", "residual"])
@pytest.mark.parametrize("shape", [(28, 28), (3, 32, 32), (2, 9), (4, 5, 1)])
def test_encoders_take_any_image_and_train_every_weight(kind, shape):
    data = Split(torch.rand(1, *shape), torch.zeros(1))
    network = encoder(NetworkSettings(encoder=kind), data, 6)
    outputs = network(data.inputs)
    outputs.sum().backward()
    assert outputs.shape == (1, 6)
    assert all(weight.grad is not None for weight in network.parameters())


@pytest.mark.parametrize("kind", ["convolutional", "residual"])
def test_encoders_learn_and_run_on_a_bench(tmp_path, kind):
    changes = {"model.encoder": kind, "model.encoder_channels": [12], "training.epochs": 12}
    changes |= {"model.encoder_widths": [32], "model.decoder_widths": [32]}
    run = hil.run(
        "minn-digits",
        SMALL_BENCH,
        overrides=TINY | ON_A_BENCH | changes,
        out=tmp_path,
        report=False,
    )
    assert run["accuracy"]["over_the_air"] > 0.8


def test_own_code_runs_infers_and_sweeps_and_only_by_the_users_word(lab, monkeypatch):
    run = hil.run("minn-fading", overrides=OWN, data_dir=lab, out=lab / "run", report=False)
    assert run["accuracy"]["over_the_air"] > 0.9
    assert list(run.details["classes"]) == ["100", "101", "102"]
    again = hil.infer(run.path, data_dir=lab, out=lab / "again")
    assert again["accuracy"] == run["accuracy"]
    study = hil.sweep(write_study(lab / "s", settings=OWN), workers=1, data_dir=lab, out=lab / "o")
    assert not study.failed
    assert study.rows[0]["accuracy.over_the_air"] == pytest.approx(run["accuracy"]["over_the_air"])

    del sys.modules["own_lab"]
    monkeypatch.setenv("METAHIL_ALLOW", "own_lab")
    for resumed in ({"out": lab / "third"}, {"out": again.path, "resume": True}):
        with pytest.raises(InputError, match="METAHIL_ALLOW=own_lab,own_lab:digits"):
            hil.infer(run.path, data_dir=lab, **resumed)
    assert "own_lab" not in sys.modules


def test_inference_refuses_data_that_has_changed(lab):
    changes = TINY | {"data.name": "own.npz"}
    run = hil.train("minn-fading", overrides=changes, data_dir=lab, out=lab / "run")
    digits = load_digits()
    for x, y in (
        (digits.images, digits.target),
        (digits.images + 1, digits.target + 100),
    ):
        np.savez(lab / "own.npz", x=x, y=y)
        with pytest.raises(InputError, match="changed since training"):
            hil.infer(run.path, data_dir=lab, out=lab / "again")


def test_the_weights_of_another_network_are_refused():
    with pytest.raises(InputError, match="another network"):
        load_weights(system(), system(encoder_widths=[3]).state_dict())


def test_a_module_that_is_returned_twice_is_not_shared(monkeypatch):
    monkeypatch.setenv("METAHIL_ALLOW", name := "tests.minn.test_networks:shared")
    first, second = (next(system(encoder=name).encoder.parameters()) for _ in range(2))
    assert first.data_ptr() != second.data_ptr()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"encoder": "conv"}, "unknown encoder"),
        ({"encoder": "lab:f; ls"}, "does not have the form"),
        ({"encoder": "torch.nn:Linear"}, "has not been imported"),
        ({"encoder_options": {"width": 3}}, "is for a factory"),
        ({"decoder": "torch.nn:Identity"}, r"must give torch.float32 \[2, 10\]"),
        ({"decoder": "torch.nn:Flatten"}, "fails on a batch"),
        ({"decoder": "builtins:max"}, "not a torch.nn.Module"),
    ],
)
def test_wrong_networks(monkeypatch, model, message):
    monkeypatch.setenv("METAHIL_ALLOW", "torch.nn:Identity torch.nn:Flatten builtins:max")
    with pytest.raises(InputError, match=message):
        system(**model)
