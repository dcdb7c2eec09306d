"""Ctrl-Z in the middle of a burst, with a real flowgraph."""

import json
import signal
import time

from tests.bench.test_signals import job, stopped_by

SCRIPT = """
import json, signal, sys
from hil.drivers.contracts import Context
from hil.drivers.pausing import silent_while_stopped
from hil.drivers.radios.gnuradio.radio import GnuRadio
from hil.drivers.radios.gnuradio.streams import Streams

radio = GnuRadio("sdr", GnuRadio.Settings(**json.loads(sys.argv[1])), Context(5.53e9))
send = Streams.send

def send_and_stop(*arguments):
    Streams.send = send
    send(*arguments)
    signal.raise_signal(signal.SIGTSTP)

with silent_while_stopped([radio]):
    radio.open()
    radio.transmit([[0.25]])
    Streams.send = send_and_stop
    print([round(float(abs(radio.capture(3000).samples.mean())), 2) for _ in range(2)])
    radio.close()
"""


def test_the_burst_has_left_the_flowgraph_before_the_process_stops(lab_of):
    lab = lab_of(delay=30_000)  # a queue that holds the whole burst
    with job("-c", SCRIPT, lab.radio.settings.model_dump_json()) as child:
        stopped_by(child)
        assert lab.set(radiated=0)["radiated"] > 3000
        time.sleep(0.2)
        assert lab.set()["radiated"] == 0
        child.send_signal(signal.SIGCONT)
        assert json.loads(child.communicate(timeout=60)[0]) == [0.25, 0.25]
