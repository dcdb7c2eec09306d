"""A pytest plug-in that gives a lab's own tests an open bench.

Enable it with `pytest_plugins = ["hil.testing"]` in the suite's top `conftest.py`.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from hil import config
from hil.bench import Bench
from hil.bench.file import BenchFile
from hil.common.settings import parse
from hil.emulate import Emulation

DEFAULT_BENCH = "sim-ris"
_OPENING = "test"  # one stream for every test, so that none depends on those before it


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--bench",
        metavar="FILE",
        help="run the tests that have no bench marker on this bench. Real devices will transmit",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "bench(source='sim-ris', overrides=None, emulated=False): the bench of this test. "
        "A file of real devices is emulated",
    )


@pytest.fixture
def bench(request: pytest.FixtureRequest) -> Iterator[Bench]:
    """An open bench, which is closed and muted however the test ends.

    Only `--bench` can make it reach real devices.
    """
    marker, chosen = request.node.get_closest_marker("bench"), request.config.getoption("--bench")
    with ExitStack() as stack:
        if chosen and not marker:
            document = config.read(chosen, "bench", request.config.invocation_params.dir)
        else:
            arguments, keys = (marker.args, marker.kwargs) if marker else ((), {})
            document = _harmless(stack, request.path.parent, *arguments, **keys)
        yield stack.enter_context(Bench(document, opening=_OPENING))


def _harmless(
    stack: ExitStack,
    folder: Path,
    source: config.Source = DEFAULT_BENCH,
    overrides: config.Overrides | None = None,
    emulated: bool = False,
) -> config.Document:
    """A marker's bench, with emulators in place of any real device."""
    document = config.read(source, "bench", folder).changed(overrides)
    if emulated or not _is_simulated(document):
        return stack.enter_context(Emulation(document)).document
    return document


def _is_simulated(document: config.Document) -> bool:
    """Judged without `[simulation]`, which a file of real devices may hold for its emulation."""
    tables = {key: value for key, value in document.tables.items() if key.lower() != "simulation"}
    return parse(BenchFile, tables, document.name).simulated
