"""Every variant, the power control and the rivals, on impaired simulated benches."""

import numpy as np
import pytest
import torch

import hil
from hil.calibration import load_twin
from hil.calibration.states import states_of
from hil.channels.seam import Wrapper, through
from hil.config import read
from hil.layers.level import to_symbols
from hil.loop.plan import Plan
from hil.loop.scoring import score
from hil.loop.training import untrained
from hil.sounding.cascade import CHECKS
from tests.minn import rig
from tests.small import SMALL_BENCH

# The direct path is open, so that something arrives without the surface.
RIS = read(SMALL_BENCH, "bench").changed(
    {
        "link.tones": 1,
        "surfaces.ris.rows": 4,
        "surfaces.ris.cols": 4,
        "simulation.room.direct_loss_db": 20,
    }
)
SIM = RIS.changed(
    {
        "surfaces.ris.layers": 2,
        "surfaces.ris.gap_m": 0.06,
        "antennas.tx_m": [[-0.4, -0.2, 0.0], [-0.4, 0.2, 0.1]],
        "simulation.room.direct_loss_db": 40,
    }
)
BENCHES = {"ris": RIS, "sim": SIM}
FIT = {"ris": {"calibration.model": "affine by state"}, "sim": {"calibration.model": "uncoupled"}}


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    return {
        kind: hil.calibrate(bench, 160, overrides=FIT[kind], out=tmp_path_factory.mktemp(kind)).path
        for kind, bench in BENCHES.items()
    }


def on_bench(twins, out, overrides, kind="ris", **options):
    return rig.run(out, overrides, bench=BENCHES[kind], twin=twins[kind], **options)


@pytest.mark.parametrize(("kind", "surface", "aware", "targets"), rig.VARIANTS)
def test_a_variant_runs(kind, surface, aware, targets, twins, tmp_path):
    settings = rig.model(surface=surface, aware=aware) | {"data.targets": targets}
    run = on_bench(twins, tmp_path, settings, kind)
    assert run["provenance"]["kind"] == "simulated bench"
    figures = run["accuracy" if targets == "classes" else "r2"]
    assert figures["over_the_air"] > (0.8 if targets == "classes" else 0.3)
    assert figures["over_the_air"] == pytest.approx(figures["on_the_twin"], abs=0.03)
    assert ("knowledge" in run.metrics) == (surface == "controller" or aware == "both")
    notes = " ".join(run.metrics.get("notes", []))
    assert ("opposite patterns" in notes) == (surface == "none")
    assert ("room_change" in notes) == ("knowledge" in run.metrics)


def test_knowledge_is_probed_on_the_bench_and_paid_for(twins, tmp_path):
    settings = rig.model(surface="controller", aware="both", refresh_samples=150)
    settings |= {"inference.batch_size": 75}
    paid = on_bench(twins, tmp_path / "paid", settings)
    free = on_bench(twins, tmp_path / "free", settings | rig.model(knowledge="free"))
    known = paid["knowledge"]
    assert (known["probes"], known["estimates"], free["knowledge"]["probes"]) == (32, 3, 0)
    assert -40 < known["nmse_db"] < -8  # coupling is no part of a cascade
    writes = [run["bench"]["surface_writes"] for run in (paid, free)]
    assert 3 * (32 + CHECKS) <= writes[0] - writes[1] <= 1.3 * 3 * (32 + CHECKS)
    for key in ("time_s", "estimated_time_s"):
        more_s = paid["bench"][key] - free["bench"][key]
        assert more_s == pytest.approx(known["bench_time_s"], rel=0.35)


def test_estimates_follow_a_room_that_has_changed_and_the_twin_does_not(tmp_path):
    scattering = RIS.changed({"simulation.room.ricean_k_db": -10})
    twin = hil.calibrate(scattering, 160, overrides=FIT["ris"], out=tmp_path / "twin").path
    later = {"simulation.room.drift_deg_per_min": 60, "inference.max_recalibrations": 0}
    training = {"training.epochs": 120, "training.learning_rate": 0.004}
    found = {}
    for name, model in {
        "agnostic": {"training.epochs": 20},
        "aware": rig.model(aware="receiver", knowledge_width=64, room_change=1),
    }.items():
        run = rig.run(tmp_path / name, training | model, bench=scattering, twin=twin)
        assert run["accuracy"]["over_the_air"] > 0.93
        again = hil.infer(run.path, scattering, overrides=later, out=tmp_path / f"{name} later")
        found[name] = again["accuracy"]["over_the_air"]
    assert found["agnostic"] < 0.5 < 0.85 < found["aware"]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("ris", {"aware": "transmitter"}), ("sim", {"surface": "controller", "room_change": 0.1})],
)
def test_further_variants_run(kind, settings, twins, tmp_path):
    run = on_bench(twins, tmp_path, rig.model(**settings), kind)
    assert run["accuracy"]["over_the_air"] > 0.8


def test_opposite_patterns_take_the_surface_out(twins):
    twin = load_twin(twins["ris"])
    symbols = to_symbols(torch.randn(200, 4, generator=torch.Generator().manual_seed(0)), 1, 0)
    with hil.Bench(RIS) as bench:
        air = hil.BenchChannel(bench, twin)
        rest, received = air.response({}), air({}, symbols)
        codes = twin.layout.random_codes(128, np.random.default_rng(0))
        varied = air.response(states_of(codes, twin.layout))
    moved = varied.var(0).mean()
    assert (rest - varied.mean(0)).abs().square().mean() < 0.2 * moved
    assert (rest - hil.TwinChannel(twin).response({})).abs().square().mean() < 0.02 * moved
    assert (received - through(rest, symbols)).abs().square().mean() < 0.1 * moved


@pytest.mark.parametrize("control", ["falling", "limited", "penalised"])
def test_power_control_runs(control, twins, tmp_path):
    level = {"gamma": 3} if control == "penalised" else {"power_db": -12}
    run = on_bench(twins, tmp_path, rig.model(power_control=control, **level))
    assert run["accuracy"]["over_the_air"] > 0.85
    assert run["power"]["mean_db"] < -11.99


@pytest.mark.parametrize("trainer", ["fine-tune", "physics-aware"])
def test_bench_steps_keep_an_informed_minn_and_its_power(trainer, twins, tmp_path):
    settings = rig.model(surface="controller", aware="both", power_control="penalised", gamma=3)
    before = on_bench(twins, tmp_path / "before", settings)
    steps = {"training.trainer": trainer, "training.bench_steps": 20}
    after = on_bench(twins, tmp_path / "after", settings | steps)
    assert after["accuracy"]["over_the_air"] > 0.85
    assert after["power"] == pytest.approx(before["power"])


class Muted(Wrapper):
    """Sends the pilots alone."""

    def __init__(self, inner):
        self.inner, self.layout, self.response = inner, inner.layout, inner.response

    def __call__(self, states, symbols):
        return self.inner(states, 0 * symbols)


def test_the_rivals_send_real_bits(twins, tmp_path):
    names = ["infer_then_transmit", "transmit_then_infer"]
    settings = rig.model(baselines=names, baseline_uses=4, code_bits=32) | {"training.epochs": 15}
    loud = on_bench(twins, tmp_path / "loud", settings)
    figures = loud["accuracy"]
    assert figures["infer_then_transmit"] > 0.9
    assert figures["transmit_then_infer"] > 0.7
    plan = Plan.make(rig.EXPERIMENT, RIS, settings, None, "cpu", twins["ris"])
    models = untrained(plan, plan.twin)
    models.load(loud.path)
    with hil.Bench(RIS) as bench:
        muted = Muted(hil.BenchChannel(bench, plan.twin))
        assert max(score(models.systems[name], muted, plan).value for name in names) < 0.2
