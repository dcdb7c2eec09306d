import pytest


@pytest.fixture(autouse=True)
def no_greetings(monkeypatch):
    """No instrument here greets, so a new connection need not listen long for one."""
    monkeypatch.setattr("hil.drivers.visa.QUIET_S", 0.005)
