from contextlib import ExitStack

import pytest
import pyvisa

from tests.instruments.rig import Rig


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def analyzer(cleanup):
    def start(dialect="pna", tx=1, rx=1, **settings):
        rig = Rig("analyzer", {"tx": tx, "rx": rx}, {"dialect": dialect, **settings})
        cleanup.callback(rig.close)
        return rig

    return start


@pytest.fixture
def switch(cleanup):
    def start(ports=4, **settings):
        rig = Rig("switch", {"side": "rx", "ports": ports}, settings)
        cleanup.callback(rig.close)
        return rig

    return start


@pytest.fixture
def client(cleanup):
    """Plain pyvisa on an emulator, with none of this project's driver code."""

    def connect(rig):
        manager = pyvisa.ResourceManager("@py")
        resource = manager.open_resource(
            rig.table["resource"], read_termination="\n", write_termination="\n", timeout=5000
        )
        return cleanup.enter_context(resource)

    return connect
