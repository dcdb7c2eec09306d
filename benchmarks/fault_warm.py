"""Imported once before the fault runs fork their clients, to fill the caches that all use."""

import gc

import adi  # noqa: F401
import numpy as np
import pyvisa_py  # noqa: F401
import serial  # noqa: F401

from benchmarks.fault_rigs import bench_of
from hil.bench import Bench
from hil.bench.file import DEVICE_TABLES
from hil.drivers import registry
from hil.sounding.probes import sound

for _kind in DEVICE_TABLES:
    for _point in registry.available(_kind).values():
        _point.load()
with Bench(bench_of("template-query", 0)) as _bench:
    sound(_bench, _bench.layout.random_codes(2, np.random.default_rng(0)))
gc.freeze()  # or each client's collector would touch, and so copy, all of this memory
