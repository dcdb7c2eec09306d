"""Whole benches with USRPs: an experiment, the doctor, two devices, and a killed process."""

import os
import signal
import subprocess
import sys
import time

import numpy as np

import hil
from hil.bench import Bench
from hil.doctor import diagnose
from hil.emulate import Emulation
from hil.link.session import Session, Shot
from hil.sim_backends.emulators.usrp.streams import UNDERFLOW
from tests.usrp.rig import BENCH, TWO, gains_db, waveform

SENDING = """
import signal, sys, time, numpy as np
from hil.drivers import contracts, pausing, registry
table = {"driver": "usrp", "args": sys.argv[1], "rx": 0, "tx_gain_db": -10}
radio = registry.build("radio", "sdr", table, contracts.Context(5.53e9), "test", "sdr")
signal.signal(signal.SIGTSTP, signal.SIG_DFL)
with pausing.silent_while_stopped([radio]):
    radio.open()
    radio.transmit(np.full((1, 64), 0.1))
    print(flush=True)
    time.sleep(100)
"""


def test_ota_linear(tmp_path):
    settings = {"calibration.probes": 160, "calibration.model": "affine", "data.test_samples": 200}
    with Emulation(BENCH) as emulation:
        run = hil.run(
            "ota-linear", emulation.document, overrides=settings, out=tmp_path, report=False
        )
        assert not emulation.radiating
        assert not any(gains_db(emulation.emulators["sdr"]))
    assert run["provenance"]["kind"] == "simulated bench (emulated instruments)"
    assert run["provenance"]["devices"]["sdr"]["model"].startswith("B2")
    assert run["link"]["coherence"] == "shared clock"
    assert run["twin"]["nmse_db"] < -25
    assert run["accuracy"]["over_the_air"] > run["accuracy"]["digital"] - 0.02 > 0.93


def test_the_doctor_finds_the_bench_sound():
    with Emulation(BENCH) as emulation:
        diagnosis = diagnose(emulation.document)
    assert not diagnosis.failures
    assert {"coherence", "burst", "frames"} <= {finding.check for finding in diagnosis.findings}


def test_two_usrps_with_a_reference_channel():
    with Emulation(BENCH, TWO) as emulation, Bench(emulation.document) as bench:
        codes = bench.layout.random_codes(6, np.random.default_rng(0))["ris"]
        session = Session(bench, {"ris": codes[:1]})
        measured = np.array([r.response for r in session.run(Shot({"ris": c}) for c in codes)])
        tones_hz = np.array(bench.layout.tones_hz)
        true = np.array([emulation.world.room.response({"ris": c}, tones_hz) for c in codes])
        gains = (measured * true.conj()).sum(0) / (np.abs(true) ** 2).sum(0)
        assert np.linalg.norm(measured / gains - true) < 0.1 * np.linalg.norm(true - true.mean(0))

        # The listener's metadata knows nothing of the sender's underrun.
        sender, ear = emulation.emulators["sdr"], emulation.emulators["ear"]

        def underrun():
            with sender._lock:
                sender.transmitter._break(UNDERFLOW, sender.usrp.now_s())

        bench.transmitter.transmit(waveform(1))
        ear.faults.during(ear.faults.exchanges + 2, underrun)
        assert bench.receiver.capture(1024).overflow
        after = next(c for c in (bench.receiver.capture(1024) for _ in range(20)) if not c.overflow)
        assert after.samples.std(axis=1).min() > 0.01


def test_a_stopped_or_killed_process_leaves_the_transmitter_silent():
    def becomes(sending):
        until_s = time.monotonic() + 30
        while (emulation.radiating, any(gains_db(emulator))) != (sending, sending):
            assert time.monotonic() < until_s
            time.sleep(0.01)

    with Emulation(BENCH, TWO | {"emulation.sdr.buffer_s": 0.05}) as emulation:
        emulator, table = emulation.emulators["sdr"], emulation.document.tables["radios"]["sdr"]
        command = [sys.executable, "-c", SENDING, table["args"]]
        with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as client:
            try:
                assert client.stdout.readline()
                becomes(sending=True)
                os.killpg(client.pid, signal.SIGTSTP)  # as Ctrl-Z does, to the whole job
                os.waitpid(client.pid, os.WUNTRACED)
                assert not emulation.radiating
                assert not any(gains_db(emulator))
                os.killpg(client.pid, signal.SIGCONT)
                becomes(sending=True)
            finally:
                os.killpg(client.pid, signal.SIGKILL)
        becomes(sending=False)
