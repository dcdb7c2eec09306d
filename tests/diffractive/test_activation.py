"""Saturating cells and waveguides, on the fading model and on the simulated bench."""

import numpy as np
import pytest
import torch

import hil
from hil.calibration.fading import FadingSettings
from hil.calibration.models.nominal import nominal_model
from hil.calibration.stack import InputState
from hil.calibration.states import states_of
from hil.channels.models import FadingChannel
from hil.common import plugins
from hil.common.errors import InputError
from hil.common.settings import parse
from tests.diffractive import rig
from tests.simulation import rig as simulated

STACK = {"layers": 3, "rows": 4, "cols": 4, "bits": 2, "gap_m": 0.12}
TX_M, RX_M = [[-1.0, 0, 0]], [[0.8, 0.2, 0], [0.8, -0.3, 0.1]]
PORTS_M = [[0.24, 0.06, 0.026], [0.24, 0.06, -0.026]]  # beside the upper and the lower two rows
GUIDES = {"rx_m": PORTS_M, "waveguides": {"index": 1.4, "loss_db_per_m": 30}}
SATURATING = {"simulation.surface.activation": "saturating"}
CODES = np.random.default_rng(0).integers(4, size=(6, 3, 4, 4), dtype=np.uint8)
WAVENUMBER = 2 * np.pi / simulated.WAVELENGTH_M


def fading(antennas=None, **keys):
    table = {"frequency_hz": simulated.CARRIER_HZ, "surfaces": {"ris": STACK}, "fresh": False}
    table |= {"antennas": {"tx_m": TX_M, "rx_m": RX_M} | (antennas or {})}
    settings = parse(FadingSettings, table | {"ricean_k_db": 200, "snr_db": 200} | keys, "test")
    return FadingChannel(settings, settings.layout(), 0, "test")


def bench(changes, antennas=None):
    placed = {"antennas": {"tx_m": TX_M, "rx_m": RX_M} | (antennas or {})}
    keys = {f"antennas.{key}": value for key, value in placed["antennas"].items()}
    keys |= {f"surfaces.ris.{key}": value for key, value in STACK.items()}
    return simulated.clean(keys | {"radios.sdr.rx": 2} | changes)


def truth(changes, antennas=None, drive=0.0):
    room = simulated.world(bench(changes, antennas)).room
    return np.array([room.response({"ris": c}, np.zeros(1), drive=drive) for c in CODES])


def response(channel):
    return channel.response(states_of({"ris": CODES}, channel.layout)).numpy()


def assert_proportional(ours, theirs):
    gain = np.vdot(theirs, ours) / np.vdot(theirs, theirs)
    assert np.linalg.norm(ours - gain * theirs) < 2e-3 * np.linalg.norm(ours)


def test_the_model_and_the_bench_saturate_alike():
    # Friis: what one cell intercepts of 1 mW from a 10 dBi antenna at 1 m.
    cell_dbm = 10 * np.log10(10 * (simulated.WAVELENGTH_M / 2) ** 2 / (4 * np.pi))
    sent = truth(SATURATING | {"simulation.surface.activation_dbm": cell_dbm - 12}, drive=1.0)
    assert_proportional(response(fading(activation={"level_db": -12})), sent)
    with pytest.raises(AssertionError):
        assert_proportional(response(fading()), sent)


@pytest.mark.parametrize("normalise", [True, False])
def test_a_model_is_linear_for_weak_symbols_and_limits_strong_ones(normalise):
    channel = fading(activation={"level_db": -10}, normalise=normalise)
    states = states_of({"ris": CODES[:1]}, channel.layout)
    sizes = torch.tensor([1e-3, 2e-3, 1, 1e3, 2e3]).cfloat()
    heard = channel(states, sizes.view(1, 5, 1, 1))[0, :, 0]
    torch.testing.assert_close(heard[1], 2 * heard[0], rtol=1e-3, atol=0)
    torch.testing.assert_close(heard[2], channel.response(states)[0, 0, :, 0])
    torch.testing.assert_close(heard[4], heard[3], rtol=1e-2, atol=0)


def test_an_input_layer_takes_no_linear_shortcut():
    channel, codes = fading(activation={"level_db": -10}), CODES.copy()
    codes[:, 1:] = codes[0, 1:]
    states = states_of({"ris": codes}, channel.layout)
    written = {"ris": InputState(states["ris"].response)}
    torch.testing.assert_close(channel.response(written), channel.response(states))


def test_a_law_of_ones_own_is_used_once_it_is_allowed():
    with pytest.raises(InputError, match="METAHIL_ALLOW"):
        fading(activation={"law": "mine:law"})
    halving = plugins.name_of_function(lambda power: torch.full_like(power, 0.5))
    own, plain = fading(activation={"law": halving}, normalise=False), fading(normalise=False)
    np.testing.assert_allclose(response(own), response(plain) / 4, rtol=1e-4)


@pytest.mark.parametrize("gain_db", [-30, 0])
def test_the_bench_saturates_by_what_its_radio_sends(gain_db):
    changes = SATURATING | {"simulation.surface.activation_dbm": -45}
    with bench(changes | {"radios.sdr.tx_gain_db": gain_db, "radios.sdr.rx_gain_db": 0}) as opened:
        opened.write(CODES[0])
        opened.transmitter.transmit(np.full((1, 64), 0.5 + 0j))
        heard = opened.receiver.capture(64).samples.mean(1)
    sent_mw = 0.25 * 10 ** ((7 + gain_db) / 10)
    expected = truth(changes, drive=sent_mw)[0, 0, :, 0] * sent_mw**0.5
    np.testing.assert_allclose(abs(heard), abs(expected), rtol=1e-2)


def test_an_analyzer_saturates_the_cells_by_its_own_power():
    changes = SATURATING | {"simulation.analyzer.power_dbm": 0}
    with bench(changes | {"analyzers.vna": {"driver": "sim", "tx": 1, "rx": 2}}) as opened:
        opened.write(CODES[0])
        heard = opened.analyzer.sweep([simulated.CARRIER_HZ])
    np.testing.assert_allclose(heard, truth(changes, drive=1.0)[0], rtol=1e-6)


def test_waveguides_sum_their_own_rows():
    world = simulated.world(bench({}, GUIDES))
    cells_m = world.surfaces["ris"].positions_m()
    step_m = cells_m[0] - TX_M
    distance_m = np.linalg.norm(step_m, axis=1)
    area_m2 = (simulated.WAVELENGTH_M / 2) ** 2 * step_m[:, 0] / distance_m
    lit = np.sqrt(10 * area_m2 / (4 * np.pi)) * np.exp(-1j * WAVENUMBER * distance_m) / distance_m
    absorbed = world.room.surfaces["ris"].scatter(CODES[0], lit[None, :, None], np.zeros(1))
    length_m = np.linalg.norm(cells_m[-1] - np.repeat(PORTS_M, 8, 0), axis=1)
    along = np.exp(-1.4j * WAVENUMBER * length_m) * 10 ** (-30 * length_m / 20)
    expected = (absorbed.ravel() * along).reshape(2, 8).sum(1) / 8**0.5
    sent = truth({"simulation.room.direct_loss_db": 0}, GUIDES)
    np.testing.assert_allclose(sent[0, 0, :, 0], expected, rtol=1e-6)
    channel = fading(GUIDES)
    assert_proportional(response(channel), sent)
    assert_proportional(nominal_model(channel.layout).predict({"ris": CODES}), sent)


FLAT = {"ris": {"rows": 4, "cols": 4, "bits": 2}}


@pytest.mark.parametrize(
    ("antennas", "keys", "message"),
    [
        (None, {"activation": {"law": "saturate"}}, "unknown law"),
        (None, {"activation": {}, "surfaces": FLAT}, "no surface has two"),
        (GUIDES, {"direct_db": 0}, "waveguides are closed"),
        (GUIDES, {"surfaces": FLAT | {"other": STACK}}, "needs one route"),
        (GUIDES | {"rx_m": [[0.24, 0, 0], [0.24, 1, 0]]}, {}, "no cell is nearest to .* port 1"),
    ],
)
def test_a_model_refuses_what_cannot_act(antennas, keys, message):
    with pytest.raises(InputError, match=message):
        fading(antennas, **keys)


def test_a_bench_refuses_what_cannot_act():
    with pytest.raises(InputError, match="activation_dbm needs activation"):
        bench({"simulation.surface.activation_dbm": -40})
    with pytest.raises(InputError, match="between the layers of a stack"):
        truth(SATURATING | {"surfaces.ris.layers": 1})


def test_no_system_may_treat_nonlinear_cells_as_a_response_with_noise():
    with pytest.raises(InputError, match=r"leave out fading\.activation"):
        fading(activation={}).noise(torch.ones(1))


def test_a_network_learns_through_saturating_cells_into_waveguides(tmp_path):
    ports = {"centre_m": [0.06, 0, 0], "step_m": [0, 0.0128, 0], "row_step_m": [0, 0, -0.032]}
    changes = {f"fading.antennas.rx_m.{key}": value for key, value in ports.items()}
    changes |= {"fading.antennas.waveguides.index": 1.5, "fading.activation.level_db": 0}
    overrides = rig.SMALL | changes | {"model.input": "phase", "training.epochs": 6}
    result = hil.run("d2nn-mnist", overrides=overrides, out=tmp_path, report=False)
    assert result["accuracy"]["over_the_air"] > 0.8
