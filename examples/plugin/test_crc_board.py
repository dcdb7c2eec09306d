"""Run with `pip install . pytest` and `pytest`."""

from hil.bench import Bench
from hil.drivers.conformance import Subject, verify
from hil.emulate import Emulation


def test_the_driver_conforms() -> None:
    with Emulation("sim-ris", {"radios": {}, "emulation.ris.driver": "crc-board"}) as emulation:
        board = Bench(emulation.document).devices["ris"]
        subject = Subject(board, 5.53e9, observe=lambda: emulation.world.codes["ris"])
        assert "latches_codes" in verify(subject)
