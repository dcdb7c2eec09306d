import io
import time
from pathlib import Path

import pytest

from hil.bench import Bench
from hil.common.errors import DeviceError
from hil.config import Document
from hil.drivers.conformance import Subject, verify
from hil.drivers.contracts import Context
from hil.drivers.positioners import person
from hil.emulate import Emulation


@pytest.fixture
def helper():
    driver = person.Person("student", person.Person.Settings(), Context(5.5e9))
    driver.open()
    return driver


@pytest.fixture
def terminal(mocker):
    return mocker.patch("sys.stdin", mocker.Mock(isatty=lambda: True))


def test_it_asks_on_stderr_and_ignores_an_enter_that_was_typed_ahead(
    helper, terminal, mocker, capsys
):
    terminal.readline.return_value = "\n"
    mocker.patch.object(person, "time", mocker.Mock(wraps=time)).monotonic.side_effect = [0, 0, 5]
    helper.move(-12.5)
    printed = capsys.readouterr()
    assert "move the receive antenna to -12.5 degrees of azimuth" in printed.err
    assert (printed.out, terminal.readline.call_count) == ("", 2)


def test_a_pipe_or_a_closed_terminal_confirms_nothing(helper, terminal, mocker):
    terminal.readline.return_value = ""
    with pytest.raises(DeviceError, match="terminal closed"):
        helper.move(0)
    mocker.patch("sys.stdin", io.StringIO("\n\n"))
    with pytest.raises(DeviceError, match=r"student: .* no terminal"):
        helper.move(0)


def test_it_conforms(helper, terminal, mocker):
    terminal.readline.return_value = "\n"
    mocker.patch.object(person, "_QUICKEST_S", 0)
    assert "moves_within_limits" in verify(Subject(helper, 5.5e9))


def test_an_emulation_makes_the_moves_itself():
    tables = {
        "bench": {"frequency_hz": 5.5e9},
        "surfaces": {"ris": {"driver": "openris", "host": "127.0.0.1", "port": 1}},
        "positioners": {"student": {"driver": "person"}},
    }
    with Emulation(Document(tables, "lab", Path())) as emulation:
        with Bench(emulation.document) as bench:
            bench.move({"student": 25})
        assert emulation.world.angles == {("receiver", "azimuth_deg"): 25}
