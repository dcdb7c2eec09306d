import pytest

from tests.radios.rig import Rig


@pytest.fixture
def rig_of():
    rigs = []

    def start(driver="pluto", **keys):
        rigs.append(Rig(driver, **keys))
        return rigs[-1]

    yield start
    for rig in rigs:
        rig.emulator.stop()


@pytest.fixture
def rig(rig_of):
    return rig_of()
