"""The emulator has a B2xx's traps, as a plain UHD script meets them."""

import json
import os
import subprocess

import numpy as np

from hil.drivers.radios.usrp import process
from hil.drivers.radios.usrp.keys import parsed_args
from hil.emulate import Emulation
from tests.usrp.rig import BENCH

SCRIPT = """
import json, sys, numpy as np, uhd
usrp = uhd.usrp.MultiUSRP(sys.argv[1])
usrp.set_tx_rate(4e6)
args = uhd.usrp.StreamArgs("fc32", "sc16")
args.channels = [0]
stream = usrp.get_tx_stream(args)
usrp.set_tx_gain(100)
usrp.set_tx_freq(uhd.types.TuneRequest(5.53e9, 1e6))

def send(time_s=None, last=True):
    metadata, report = uhd.types.TXMetadata(), uhd.types.TXAsyncMetadata()
    metadata.has_time_spec, metadata.end_of_burst = time_s is not None, last
    metadata.time_spec = uhd.types.TimeSpec(time_s or 0.0)
    stream.send(np.full(101, 0.5, np.complex64), metadata, 10)
    assert stream.recv_async_msg(report, 10)
    return report.event_code.name

events = [send() for _ in range(200)], send(time_s=1e-6), send(last=False)
print(json.dumps([*events, usrp.get_tx_gain(), usrp.get_master_clock_rate()]))
"""


def test_a_careless_script_meets_the_traps():
    with Emulation(BENCH) as emulation:
        args = emulation.document.tables["radios"]["sdr"]["args"]
        folder = process.plugin_folder(parsed_args(args)["plugin"])
        printed = subprocess.check_output(
            ["/usr/bin/python3", "-c", SCRIPT, args],
            env={**os.environ, "UHD_MODULE_PATH": str(folder)},
            timeout=60,
        )
        transmitter = emulation.emulators["sdr"].transmitter
    untimed, late, unfinished, gain_db, clock_hz = json.loads(printed)
    assert (set(untimed), late, unfinished) == ({"burst_ack"}, "time_error", "underflow")
    assert (gain_db, clock_hz) == (89.75, 32e6)
    assert {round(start_s * clock_hz) % 8 for start_s in transmitter.starts_s} == set(range(8))
    # With an LO offset, the mixer takes it out again, from phase 0 in every burst.
    sent = transmitter._blocks[-1].samples[0]
    assert np.allclose(sent, 0.5 * np.exp(-2j * np.pi * np.arange(101) / 4), atol=1e-3)
