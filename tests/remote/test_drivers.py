"""The remote drivers behave as the node's own do."""

import json
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.bench import Bench
from hil.common.errors import DeviceError, InputError
from hil.config import Document
from hil.drivers.conformance import Subject, verify
from hil.drivers.contracts import Capture, WallClock
from hil.drivers.remote.connection import NodeClock
from hil.emulate import Emulation
from hil.node import Node
from tests.remote.rig import FREE, client, document

EVERY_KIND = {
    "analyzers.vna": {"driver": "sim", "tx": 1, "rx": 1},
    "switches.fan": {"driver": "sim", "side": "rx", "ports": 2},
    "antennas.rx_m": [[1.2, 0.9, 0.1], [1.2, 0.7, 0.1]],
    "emulation.ris.boot_s": 0,
}


@pytest.fixture(scope="module")
def emulation():
    with Emulation("sim-ris", EVERY_KIND) as started:
        yield started


@pytest.fixture(scope="module")
def emulated_node(emulation):
    with Node(emulation.document, listen=FREE, lease_s=60) as started:
        yield started


@pytest.mark.parametrize(
    ("name", "among"),
    [
        ("ris", {"latches_codes", "stages_without_latching", "notices_a_reset"}),
        ("sdr", {"mutes", "transmits", "captures_afresh"}),
        ("vna", {"mutes", "sweeps"}),
        ("fan", {"selects_ports"}),
    ],
)
def test_conformance(emulation, emulated_node, name, among):
    far, world = emulation.devices[name], emulation.world
    observe = {"ris": lambda: world.codes[name], "fan": lambda: world.switches[far.spec]}.get(
        name, lambda: far.radiating
    )
    reset = emulation.emulators[name].reset if name == "ris" else None
    assert among <= set(
        verify(Subject(client(emulated_node).devices[name], 5.53e9, observe, reset))
    )


def test_a_board_that_neither_stages_nor_checks_conforms(node):
    far = node.devices["ris"]
    assert verify(Subject(client(node).devices["ris"], 5.53e9, lambda: far.world.codes["ris"]))


def test_provenance_is_never_instruments(node, emulated_node):
    for served in (node, emulated_node):
        with client(served) as bench:
            assert bench.provenance["kind"].startswith("simulated bench")
            radio = bench.provenance["devices"]["sdr"]
        assert radio["node"] == served.address
        assert json.loads(radio["settings"])["tx_gain_db"] == -10


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"surfaces.ris.rows": 8}, "rows = 16"),
        ({"surfaces.ris.bits": 2}, "bits = 1"),
        ({"surfaces.ris.pitch_m": 0.02}, r"pitch_m = \[0.013, 0.02\]"),
        ({"radios.sdr.sample_rate_hz": 4.00001e6}, "sample_rate_hz = 4000000"),
        ({"bench.frequency_hz": 5.5e9}, "frequency_hz = 5530000000"),
        ({"surfaces.ris.device": "rsi"}, "did you mean 'ris'"),
        ({"surfaces.ris.device": "sdr"}, "as radio, not as surface"),
    ],
)
def test_a_table_that_misdescribes_the_device_is_refused(node, changes, cause):
    with pytest.raises(InputError, match=cause), Bench(document(node.tables()), changes):
        pass
    with client(node):  # and the node is free again
        pass


def test_the_refusal_gives_the_lines_that_mend_the_table(emulated_node):
    tables = emulated_node.tables()
    table = {
        "driver": "remote",
        "address": emulated_node.address,
        "rows": 16,
        "cols": 16,
        "bits": 1,
    }
    tables["surfaces"]["ris"] = table
    with pytest.raises(InputError) as refusal, Bench(document(tables)):
        pass
    table |= tomllib.loads(str(refusal.value).partition("\n")[2])
    with Bench(document(tables)) as bench:
        assert bench.surfaces["ris"].spec == emulated_node.devices["ris"].spec


def test_the_client_places_the_surface_and_the_slower_settling_holds():
    with Node("sim-ris", {"surfaces.ris.settle_s": 0.02}, listen=FREE) as node:
        placed = {"surfaces.ris.position_m": [0, 1, 0]}
        with Bench(document(node.tables()), placed) as bench:
            assert bench.surfaces["ris"].spec.position_m == (0, 1, 0)
            assert bench.surfaces["ris"].settle_s == 0.02


def test_the_next_client_finds_the_radio_at_the_files_frequency(node):
    with client(node) as bench:
        bench.receiver.tune(5.6e9)
        assert node.devices["sdr"].frequency_hz == 5.6e9
    with client(node):
        assert node.devices["sdr"].frequency_hz == 5.53e9


def test_a_capture_arrives_whole_and_on_the_clients_clock(node, mocker):
    samples = (np.arange(-2048, 2048) * (1 - 1j) / 2048)[None]
    clock = WallClock()
    mocker.patch.object(
        node.devices["sdr"], "capture", side_effect=lambda _: Capture(samples, True, clock.now_s())
    )
    bench = client(node)
    mocker.patch.object(bench.clock, "now_s", side_effect=lambda: clock.now_s() * 1.01 - 5000)
    with bench:
        for _ in range(20):
            before_s = bench.clock.now_s()
            capture = bench.receiver.capture(4096)
            assert before_s <= capture.time_s <= bench.clock.now_s()
    assert capture.overflow
    np.testing.assert_array_equal(capture.samples, samples)


@given(st.lists(st.tuples(st.floats(0, 0.1), st.floats(0, 0.1)), min_size=1))
def test_network_jitter_never_makes_the_clock_worse(delays_s):
    clock, errors_s = NodeClock(), []
    for second, (there_s, back_s) in enumerate(delays_s):
        clock.observe(second - there_s, second + 700, second + 700.2, second + 0.2 + back_s)
        errors_s.append(abs(clock.local_s(700)))
    assert (np.diff(errors_s) < 1e-9).all()
    assert errors_s[-1] < min(map(max, delays_s)) + 1e-9


def test_a_devices_failure_keeps_its_kind_and_names_the_node(node, mocker):
    faults = [DeviceError("ris: no reply"), KeyError("oops"), None]
    mocker.patch.object(node.devices["ris"], "write", side_effect=faults)
    with client(node) as bench:
        for cause in ("ris: no reply", "KeyError"):
            with pytest.raises(DeviceError, match=f"{node.address}: {cause}"):
                bench.write(np.ones((16, 16), int))
        bench.write(np.ones((16, 16), int))
        with pytest.raises(InputError, match="at most 64 MiB"):
            bench.receiver.capture(10**12)


def test_a_node_may_hold_one_device_and_a_stack_may_span_nodes():
    layers = {"surfaces.ris.layers": 2, "surfaces.ris.gap_m": 0.1}
    with Emulation("sim-ris", layers) as emulation:
        tables = emulation.document.tables
        stack = tables["surfaces"]["ris"]
        first, second = (
            Node(
                Document(
                    {"bench": tables["bench"], "surfaces": {"board": stack["common"] | board}},
                    "pi",
                    emulation.document.folder,
                ),
                listen=FREE,
            )
            for board in stack["boards"]
        )
        with first, second:
            boards = [
                n.tables()["surfaces"]["board"] | {"device": "board"} for n in (first, second)
            ]
            spanning = {"surfaces.ris": {"driver": "stack", "gap_m": 0.1, "boards": boards}}
            with Bench(emulation.document, spanning) as bench:
                codes = np.random.default_rng(0).integers(2, size=(2, 16, 16))
                bench.write(codes)
                np.testing.assert_array_equal(emulation.world.codes["ris"], codes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"only": ["ris"]}, "share one room"),
        ({"only": ["sdx"]}, "did you mean 'sdr'"),
        ({"lease_s": 0}, "lease"),
        ({"listen": "5730"}, "HOST:PORT"),
    ],
)
def test_a_node_refuses_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        Node("sim-ris", **options)


def test_a_port_in_use_is_named(node):
    with pytest.raises(DeviceError, match=node.address), Node("sim-ris", listen=node.address):
        pass
