"""The conformance suite over every shipped driver, and over a physical bench by option."""

import numpy as np
import pytest

from hil.bench import Bench
from hil.bench.file import DEVICE_TABLES
from hil.common.signals import exiting_on_termination
from hil.drivers import registry
from hil.drivers.conformance import Subject, verify
from hil.drivers.contracts import Emitter, Switch
from hil.drivers.instruments.dialects import DIALECTS
from hil.emulate import Emulation

ANALYZER = {"analyzers.vna": {"driver": "sim", "tx": 1, "rx": 1}}
SWITCH = {
    "switches.fan": {"driver": "sim", "side": "rx", "ports": 2},
    "antennas.rx_m": [[1.2, 0.9, 0.1], [1.2, 0.7, 0.1]],
}
TWO_BY_TWO = {
    "radios.sdr.tx": 2,
    "radios.sdr.rx": 2,
    "antennas.tx_m": [[0.9, -0.5, 0.0], [0.9, -0.3, 0.0]],
    "antennas.rx_m": SWITCH["antennas.rx_m"],
}
TWO_RADIOS = {"radios.sdr.rx": 0, "radios.ear": {"driver": "sim", "tx": 0}}
LAYERED = {"driver": "template", "prefix": "L{layer} ", "query": "Q{layer}\n"}

# By kind and driver: the preset, its changes, the device, and its emulator's settings.
CASES = {
    "surface.opensourceris 1.1": ("sim-ris", {}, "ris", {"boot_s": 0}),
    "surface.opensourceris 1.0": ("sim-ris", {}, "ris", {"boot_s": 0, "firmware": "1.0"}),
    "surface.opensourceris paced": ("sim-ris", {}, "ris", {"boot_s": 0, "paced": True}),
    "surface.openris": ("sim-ris", {}, "ris", {"driver": "openris"}),
    "surface.nearfieldris": ("sim-ris", {}, "ris", {"driver": "nearfieldris"}),
    "surface.template serial": ("sim-stack", {}, "sim", LAYERED),
    "surface.template tcp": ("sim-stack", {}, "sim", {**LAYERED, "line": "tcp", "greeting": "up"}),
    "surface.template visa": (
        "sim-stack",
        {},
        "sim",
        {**LAYERED, "line": "visa", "greeting": "up"},
    ),
    "surface.stack": ("sim-stack", {}, "sim", {"all": {"greeting": "up\n", "line": "tcp"}}),
    "surface.stack staged": (
        "sim-ris",
        {"surfaces.ris.layers": 2, "surfaces.ris.gap_m": 0.1},
        "ris",
        {"all": {"driver": "opensourceris", "boot_s": 0}},
    ),
    "radio.pluto": ("sim-ris", {}, "sdr", {}),
    "radio.pluto sending": ("sim-ris", TWO_RADIOS, "sdr", {}),
    "radio.pluto listening": ("sim-ris", TWO_RADIOS, "ear", {}),
    "radio.ad9361": ("sim-ris", TWO_BY_TWO, "sdr", {}),
    "radio.fmcomms5": ("sim-stack", {}, "sdr", {}),
    **{
        f"analyzer.vna {dialect}": ("sim-ris", ANALYZER, "vna", {"dialect": dialect})
        for dialect in DIALECTS
    },
    "switch.visa scpi": ("sim-ris", SWITCH, "fan", {}),
    "switch.visa mini-circuits": ("sim-ris", SWITCH, "fan", {"dialect": "mini-circuits"}),
}


def observer(simulated):
    if isinstance(simulated, Emitter):
        return lambda: simulated.radiating
    if isinstance(simulated, Switch):
        return lambda: simulated.world.switches[simulated.spec]
    return lambda: simulated.world.codes[simulated.name]


def test_every_shipped_driver_has_a_case():
    shipped = {
        f"{kind}.{name}"
        for kind in DEVICE_TABLES
        for name, point in registry.available(kind).items()
        if point.module.startswith("hil.drivers.")
    }
    # These need servers of their own, and run the suite in tests/remote, gnuradio and usrp.
    elsewhere = {f"{kind}.remote" for kind in DEVICE_TABLES} | {"radio.gnuradio", "radio.usrp"}
    # These kinds run it beside the other tests of their drivers.
    elsewhere |= {name for name in shipped if name.startswith(("meter.", "source.", "positioner."))}
    assert {case.split()[0] for case in CASES} | elsewhere == shipped


@pytest.mark.parametrize("name", ["ris", "sdr", "vna", "fan"])
def test_simulated_driver(name):
    device = Bench("sim-ris", ANALYZER | SWITCH, opening="conformance").devices[name]
    assert len(verify(Subject(device, 5.53e9, observer(device)))) >= 2


@pytest.mark.parametrize("case", CASES)
def test_emulated_driver(case):
    preset, changes, name, options = CASES[case]
    with Emulation(preset, {**changes, f"emulation.{name}": options}) as emulation:
        bench, emulator = Bench(emulation.document), emulation.emulators[name]
        kind, _, table = next(entry for entry in bench.file.devices() if entry[1] == name)
        assert case.split()[0] == f"{kind}.{table['driver']}"
        reset = getattr(emulator, "boards", [emulator])[-1].reset if kind == "surface" else None
        observe = observer(emulation.devices[name])
        passed = verify(Subject(bench.devices[name], bench.layout.frequency_hz, observe, reset))
    assert ("notices_a_reset" in passed) == (kind == "surface")


def verify_bench(path):
    """Each device alone, at the file's own frequency and gains."""
    bench = Bench(path)
    with exiting_on_termination():
        with bench:  # silences whatever was left on the air
            pass
        return {
            name: verify(Subject(device, bench.layout.frequency_hz))
            for name, device in bench.devices.items()
        }


def test_physical_bench(request):
    if not (path := request.config.getoption("--bench", None)):
        pytest.skip("needs physical devices: pytest tests/conformance --bench=FILE")
    assert all(verify_bench(path).values())


def test_a_run_on_a_bench_file_keeps_to_its_gain_and_frequency(tmp_path, mocker):
    with Emulation("sim-ris", {"radios.sdr.tx_gain_db": -17}) as emulation:
        radio, sent = emulation.devices["sdr"], []
        emit = radio.emit

        def watched(*arguments):
            sent.append((np.max(radio.tx_gain_db), radio.frequency_hz))
            emit(*arguments)

        mocker.patch.object(radio, "emit", watched)
        passed = verify_bench(emulation.write(tmp_path / "bench.toml"))
        assert not emulation.radiating
    assert "captures_afresh" in passed["sdr"]
    gains_db, frequencies_hz = zip(*sent, strict=True)
    assert max(gains_db) == -17
    assert max(abs(frequency_hz - 5.53e9) for frequency_hz in frequencies_hz) < 100
