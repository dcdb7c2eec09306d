import pytest

from hil.node import Node
from tests.remote.rig import FREE


@pytest.fixture
def node():
    """A simulated surface and radio. No test's client outlasts its lease by accident."""
    with Node("sim-ris", listen=FREE, lease_s=60) as started:
        yield started


@pytest.fixture
def impatient():
    with Node("sim-ris", listen=FREE, lease_s=1) as started:
        yield started
