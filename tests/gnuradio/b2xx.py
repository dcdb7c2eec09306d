"""Runs a script in GNU Radio's own Python, with a stand-in for a USRP B2xx cabled to itself.

The arguments are a mode, the script and the script's own. Only `uhd.usrp_sink` and `usrp_source`
are replaced. In the mode `b2xx` they follow UHD's manual and source: the automatic master clock is
the greatest power-of-two multiple of the sample rate, an untimed burst starts on any of its ticks,
and the attenuation is 89.75 dB less the gain. `fixed-clock` ignores `master_clock_rate`, and
`hidden-clock` also denies that it did.
"""

import itertools
import queue
import runpy
import sys
import time

import numpy as np
import pmt
from gnuradio import gr, uhd

MAX_GAIN_DB, MAX_CLOCK_HZ = 89.75, 61.44e6
CABLE_DB = -10
mode, sys.argv = sys.argv[1], sys.argv[2:]
cable, rng = queue.SimpleQueue(), np.random.default_rng(0)
starts = itertools.cycle([0, 5, 2, 7, 3, 1, 6, 4])  # fixed, so that no run meets one tick by luck


class Usrp(gr.sync_block):
    def __init__(self, device, inputs, outputs):
        super().__init__("usrp", inputs, outputs)
        self.keys = dict(pair.split("=") for pair in device.split(","))
        self.rate_hz, self.gain_db = 1e6, 0
        self.held = np.zeros(0, complex)

    @property
    def ticks(self):
        """Of the master clock, in one sample."""
        if mode == "b2xx" and "master_clock_rate" in self.keys:
            return round(float(self.keys["master_clock_rate"]) / self.rate_hz)
        return 2 ** int(np.log2(MAX_CLOCK_HZ / self.rate_hz))

    def get_clock_rate(self):
        return self.rate_hz * (1 if mode == "hidden-clock" else self.ticks)

    def set_samp_rate(self, rate_hz):
        self.rate_hz = rate_hz

    def get_samp_rate(self):
        return self.rate_hz

    def set_center_freq(self, request):
        assert 70e6 <= request.target_freq <= 6e9

    def set_gain(self, gain_db):
        self.gain_db = gain_db


class Sink(Usrp):
    def __init__(self, device, _, length_tag):
        super().__init__(device, [np.complex64], None)
        self.length_tag, self.lengths = pmt.intern(length_tag), []

    def get_gain_range(self):
        return uhd.meta_range_t(0, MAX_GAIN_DB, 0.25)

    def work(self, inputs, _):
        tags = self.get_tags_in_window(0, 0, len(inputs[0]), self.length_tag)
        self.lengths += [pmt.to_long(tag.value) for tag in tags]
        self.held = np.concatenate([self.held, inputs[0]])
        while self.lengths and len(self.held) >= self.lengths[0]:
            burst, self.held = np.split(self.held, [self.lengths.pop(0)])
            delay = next(starts) % self.ticks / self.ticks
            lag = np.exp(-2j * np.pi * np.fft.fftfreq(len(burst)) * delay)
            gain = 10 ** ((self.gain_db - MAX_GAIN_DB + CABLE_DB) / 20)
            cable.put(gain * np.fft.ifft(np.fft.fft(burst) * lag))
        return len(inputs[0])


class Source(Usrp):
    def __init__(self, device, _):
        super().__init__(device, None, [np.complex64])

    def work(self, _, outputs):
        if not len(self.held):
            if cable.empty():
                time.sleep(0.002)
            self.held = np.zeros(1024) if cable.empty() else cable.get()
        heard, self.held = np.split(self.held, [len(outputs[0])])
        noise = 1e-5 * rng.standard_normal(2 * len(heard)).view(complex)
        outputs[0][: len(heard)] = (heard + noise) * 10 ** (self.gain_db / 20)
        return len(heard)


uhd.usrp_sink, uhd.usrp_source = Sink, Source
runpy.run_path(sys.argv[0], run_name="__main__")
