"""The loop on each kind of bench, through the real drivers and their emulators."""

import numpy as np
import pytest

import hil
from hil import config
from hil.calibration import load_twin
from hil.common.errors import RunError
from hil.emulate import Emulation
from tests.doctor.rig import ANALYZER, CABLED, PAIR, SWITCHED, TWO_RADIOS
from tests.instruments.rig import DIALECTS
from tests.small import SMALL_EXPERIMENT

# Without coupling a linear twin is the whole truth, so any error is the instruments' or the link's.
UNCOUPLED = PAIR.changed({"simulation.surface.coupling_norm": 0})
AFFINE = {"calibration.probes": 160, "calibration.model": "affine"}
NO_RADIO = ANALYZER | {"radios": {}}


def calibrated(overrides, folder, settings=AFFINE):
    """The scores of a calibration, the twin's magnitudes for new patterns, and the room's."""
    with Emulation(UNCOUPLED, overrides) as emulation:
        run = hil.calibrate(emulation.document, overrides=settings, out=folder)
        assert not emulation.radiating
    twin = load_twin(folder)
    codes = twin.layout.random_codes(50, np.random.default_rng(1))["ris"]
    tones_hz = np.array(twin.layout.tones_hz)
    true = np.array([emulation.world.room.response({"ris": c}, tones_hz) for c in codes])
    return run, twin.predict(codes), true


def likeness(one, other):
    """The lowest correlation over the patterns, of any tone and antenna pair."""
    one, other = (x - x.mean(0) for x in (one, other))
    sizes = np.linalg.norm(one, axis=0) * np.linalg.norm(other, axis=0)
    return (np.abs((one * other.conj()).sum(0)) / sizes).min()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_calibration_through_each_dialect(dialect, tmp_path):
    run, predicted, true = calibrated(NO_RADIO | {"emulation.vna.dialect": dialect}, tmp_path)
    assert run["provenance"]["devices"]["vna"]["dialect"] == dialect
    assert run["twin"]["nmse_db"] < -30
    assert likeness(predicted, true) > 0.999


@pytest.mark.parametrize(
    ("overrides", "coherence"),
    [(ANALYZER, "shared clock"), (SWITCHED, "shared clock"), (CABLED, "reference channel")],
    ids=["the analyzer sounds", "switched array", "reference channel"],
)
def test_ota_linear_on_other_benches(overrides, coherence, tmp_path):
    settings = AFFINE | {"data.test_samples": 200}
    if "switches.mux" in overrides:
        settings["switches.mux.settle_s"] = 0
    with Emulation(UNCOUPLED, overrides) as emulation:
        run = hil.run(
            "ota-linear", emulation.document, overrides=settings, out=tmp_path, report=False
        )
        assert not emulation.radiating
    assert run["link"]["coherence"] == coherence
    assert run["twin"]["nmse_db"] < -25
    assert not run["drift"]["recalibrations"]
    assert run["accuracy"]["over_the_air"] > run["accuracy"]["digital"] - 0.02 > 0.93


def test_without_coherence_power_is_calibrated_and_symbols_are_refused(tmp_path):
    with Emulation(UNCOUPLED, TWO_RADIOS) as emulation:
        latch, latched = emulation.world.latch, []
        emulation.world.latch = lambda *change: (latched.append(change), latch(*change))
        with pytest.raises(RunError, match="no common phase"):
            hil.run("ota-linear", emulation.document, out=tmp_path / "refused")
        assert 0 < len(latched) <= 8  # only the candidates for the reference state
        assert not emulation.radiating
    _, predicted, true = calibrated(
        TWO_RADIOS,
        tmp_path / "power",
        {"calibration.probes": 500, "calibration.model": "affine"},
    )
    assert load_twin(tmp_path / "power").phase != "known"
    assert likeness(np.abs(predicted), np.abs(true)) > 0.98


def test_a_minn_through_an_fmcomms5_and_template_boards(tmp_path):
    small = {"surfaces.sim": {"driver": "sim", "layers": 2, "rows": 4, "cols": 4, "bits": 2}}
    small |= {"surfaces.sim.gap_m": 0.08, "radios.sdr.tx_gain_db": -10, "link.tones": 2}
    bench = config.read("sim-stack", "bench").changed(small)
    settings = {"experiment.controls": [], "experiment.digital": False}
    settings |= {"calibration.probes": 200, "calibration.model": "auto"}
    direct = hil.run(
        SMALL_EXPERIMENT, bench, overrides=settings, out=tmp_path / "direct", report=False
    )
    with Emulation(bench) as emulation:
        tables = emulation.document.tables
        wired = hil.infer(direct.path, emulation.document, out=tmp_path / "wired")
        assert not emulation.radiating
    assert tables["radios"]["sdr"]["driver"] == "fmcomms5"
    assert [board["driver"] for board in tables["surfaces"]["sim"]["boards"]] == ["template"] * 2
    assert direct["accuracy"]["over_the_air"] > 0.93
    assert wired["accuracy"]["over_the_air"] == pytest.approx(
        direct["accuracy"]["over_the_air"], abs=0.01
    )
