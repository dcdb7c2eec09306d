"""Sets of channels: from a file, and recorded on a bench."""

import json

import numpy as np
import pytest
from scipy.io import savemat
from typer.testing import CliRunner

import hil
from hil.calibration.states import states_of
from hil.cli import app
from hil.common.errors import DeviceError, InputError
from hil.config import read
from hil.link.session import Session
from hil.sounding import channels
from tests.minn import rig
from tests.small import SMALL_BENCH

BENCH = read(SMALL_BENCH, "bench").changed(
    {"link.tones": 1, "surfaces.ris.rows": 3, "surfaces.ris.cols": 3}
)


def variables(n=20, rx=3, tx=2):
    rng = np.random.default_rng(0)
    shapes = {"direct": (n, rx, tx), "into": (n, 9, tx), "out": (n, rx, 9)}
    return {name: rng.normal(size=(*shape, 2)) @ [1, 1j] for name, shape in shapes.items()}


def from_file(path, **settings):
    table = {"channels_file": str(path), "direct_db": None, "antennas": {}} | settings
    return {f"fading.{key}": value for key, value in table.items()}


def met(path, draws, **settings):
    """Which of the file's channels a stream meets, by their responses to one pattern."""
    channel = rig.plan(from_file(path, normalise=False, **settings)).fading(draws)
    pattern = np.arange(9).reshape(1, 1, 3, 3) % 4
    states = states_of({"ris": pattern.repeat(400, 0)}, channel.layout)
    known = variables(rx=channel.layout.rx, tx=channel.layout.tx)
    wanted = known["direct"] + known["out"] * 1j ** pattern.ravel() @ known["into"]
    misses = np.abs(channel.response(states).numpy() - wanted).max((2, 3))
    assert misses.min(1).max() < 1e-4
    return set(misses.argmin(1).tolist())


@pytest.mark.parametrize("form", ["links", "cascade", "matlab"])
def test_training_and_test_channels_are_the_files_and_never_the_same(form, tmp_path):
    path, known = tmp_path / "set.npz", variables(tx=1 if form == "matlab" else 2)
    if form == "cascade":
        known["cascade"] = np.einsum("nrc,ncx->ncrx", known.pop("out"), known.pop("into"))
    if form == "matlab":  # which drops last axes of length 1
        savemat(path := tmp_path / "set.mat", {k.title(): v.squeeze() for k, v in known.items()})
    else:
        np.savez(path, **known)
    assert met(path, "training") == met(path, "settling") == set(range(18))
    assert met(path, "test") == {18, 19}
    assert met(path, "test", test_channels=5) == set(range(15, 20))


def test_a_faint_set_is_brought_to_the_stated_snr_by_its_training_channels(tmp_path):
    known = {name: 1e-4 * values for name, values in variables(n=200).items()}
    known["direct"] *= 1e-4
    known["out"][180:] *= 10
    np.savez(tmp_path / "set.npz", **known)
    plan = rig.plan(from_file(tmp_path / "set.npz"))
    states = states_of(plan.layout.random_codes(2000, np.random.default_rng(0)), plan.layout)
    power = {d: plan.fading(d).response(states).abs().square().mean() for d in ("training", "test")}
    assert float(power["training"]) == pytest.approx(1 + 2 / 36, rel=0.15)
    assert float(power["test"]) == pytest.approx(100, rel=0.3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda v: {"h1": v["into"]}, "needs the variables into and out, or cascade, and has h1"),
        (lambda v: v | {"into": v["into"].mT}, r"\[n, cells, tx\], here \[20, 9, 2\], and has"),
        (lambda v: v | {"out": v["out"][:5]}, r"here \[20, 3, 9\], and has \[5, 3, 9\]"),
        (lambda v: v | {"out": v["out"] * np.nan}, "NaN"),
        (lambda v: v | {"out": v["out"] * 0}, "zero throughout"),
        (lambda v: v | {"cascade": np.ones((20, 9, 3, 2))}, "either cascade"),
        (lambda v: v | {"format_version": 2}, "upgrade metahil"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(change, message, tmp_path):
    np.savez(tmp_path / "set.npz", **change(variables()))
    with pytest.raises(InputError, match=message):
        rig.run(tmp_path / "run", from_file(tmp_path / "set.npz"))
    assert not (tmp_path / "run").exists()


def test_a_split_that_leaves_no_training_channel_is_refused(tmp_path):
    np.savez(tmp_path / "set.npz", **variables())
    with pytest.raises(InputError, match="leaves none"):
        rig.plan(from_file(tmp_path / "set.npz", test_channels=20))


@pytest.mark.parametrize("fixed", [0, slice(1)])
def test_a_link_that_every_channel_shares_is_given_once(fixed, tmp_path):
    known = variables()
    np.savez(tmp_path / "once.npz", **known | {"into": known["into"][fixed]})
    np.savez(tmp_path / "all.npz", **known | {"into": known["into"][[0] * 20]})
    once, repeated = (rig.plan(from_file(tmp_path / f"{n}.npz")) for n in ("once", "all"))
    assert once.channels.record()["sha256"] == repeated.channels.record()["sha256"]


def test_one_channel_is_a_static_one(tmp_path):
    np.savez(tmp_path / "set.npz", **{name: array[3] for name, array in variables().items()})
    assert met(tmp_path / "set.npz", "training") == met(tmp_path / "set.npz", "test") == {3}


def test_inference_finds_the_file_and_keeps_off_its_training_channels(tmp_path, monkeypatch):
    np.savez(tmp_path / "set.npz", **variables(), H_d=np.ones(3))
    monkeypatch.chdir(tmp_path)
    run = rig.run(tmp_path / "run", from_file("set.npz") | {"training.epochs": 1})
    assert "2 of the file's 20 channels" in run["notes"][0]
    assert "not used: H_d." in run["notes"][1]
    monkeypatch.chdir(tmp_path / "run")
    assert hil.infer(run.path, out=tmp_path / "again")["accuracy"] == run["accuracy"]
    with pytest.raises(InputError, match="test_channels is at most 2"):
        hil.infer(run.path, overrides={"fading.test_channels": 3}, out=tmp_path / "seen")
    np.savez(tmp_path / "other.npz", **variables(n=30))
    other = {"fading.channels_file": str(tmp_path / "other.npz"), "fading.test_channels": 25}
    assert "25 of" in hil.infer(run.path, overrides=other, out=tmp_path / "other")["notes"][0]


def test_a_recorded_cascade_is_the_rooms(tmp_path):
    cascade = np.einsum("rc,cx->crx", *(variables(rx=2)[name][0] for name in ("out", "into")))

    def room(codes, offsets_hz):
        response = 1e-3 * np.einsum("c,crx->rx", 1j ** codes["ris"].ravel().astype(int), cascade)
        return np.broadcast_to(response, (len(offsets_hz), 2, 2))

    design = channels.probes_for(hil.Bench(BENCH).layout, 2, None)
    with hil.Bench(BENCH, room=room) as bench:
        assert channels.record(bench, design, 2, 0.0, tmp_path) < -25
    with np.load(tmp_path / "channels.npz") as stored:
        ratio = stored["cascade"][0] / cascade  # each port pair's gain, alike for every cell
    assert (np.abs(ratio / np.median(np.abs(ratio), 0)) - 1).std() < 0.08
    assert np.angle(ratio / ratio.mean(0)).std() < 0.08


def test_a_minn_learns_on_the_channels_of_a_drifting_bench(tmp_path):
    changes = ["link.tones=1", "surfaces.ris.rows=3", "surfaces.ris.cols=3"]
    changes += ["simulation.room.drift_deg_per_min=2"]
    options = ["--count", "30", "--every-s", "20", "--out", str(tmp_path / "set"), "--json"]
    done = CliRunner().invoke(
        app, ["channels", SMALL_BENCH, *options, *(f"--set={c}" for c in changes)]
    )
    recorded = json.loads(done.stdout)
    assert recorded["channels"]["nmse_db"] < -8
    assert recorded["bench"]["time_s"] == pytest.approx(29 * 20, abs=2)
    with np.load(recorded["channels"]["file"]) as stored:
        assert stored["cascade"].shape == (30, 9, 2, 2)
        assert not np.allclose(stored["cascade"][0], stored["cascade"][-1], rtol=0.1, atol=0)
    settings = from_file(recorded["channels"]["file"]) | rig.model(
        surface="controller", aware="receiver"
    )
    run = rig.run(tmp_path / "run", settings)
    assert run["accuracy"]["over_the_air"] > 0.8
    assert run["provenance"] == {"kind": "fading model", "name": "a set of channels from a file"}
    for wrong, message in (
        (rig.model(knowledge="links"), "has no links"),
        (rig.SIM, "a stack needs into and out"),
    ):
        with pytest.raises(InputError, match=message):
            rig.plan(settings | wrong)


def test_the_channels_so_far_survive_a_failure(tmp_path, mocker):
    run, calls = Session.run, iter(range(99))

    def failing(self, *args, **options):
        if next(calls) == 12:
            raise DeviceError("the cable came out")
        return run(self, *args, **options)

    mocker.patch("hil.link.session.Session.run", failing)
    with pytest.raises(DeviceError):
        hil.record_channels(BENCH, 20, out=tmp_path)
    with np.load(tmp_path / "channels.npz") as stored:
        assert stored["cascade"].shape == (12, 9, 2, 2)


@pytest.mark.parametrize(
    ("bench", "options", "message"),
    [
        ("sim-stack", {}, "not a stack"),
        (BENCH, {"probes": 8}, "cannot tell 9 cells apart"),
        (BENCH, {"count": 1}, "2 to"),
        (BENCH, {"every_s": float("nan")}, "time between channels"),
    ],
)
def test_a_set_that_cannot_be_recorded_is_refused_first(bench, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        hil.record_channels(bench, **options, out=tmp_path / "set")
    assert not (tmp_path / "set").exists()
