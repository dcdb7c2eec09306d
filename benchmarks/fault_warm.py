"""What the drivers load on opening, imported once before the fault runs fork their clients."""

import adi  # noqa: F401
import pyvisa_py  # noqa: F401
import serial  # noqa: F401

from drivers import registry
from drivers.threads import one_blas_thread
from hil.bench.file import DEVICE_TABLES

for _kind in DEVICE_TABLES:
    for _name, _point in registry.available(_kind).items():
        if _name != registry.SIMULATED:
            _point.load()
one_blas_thread()
