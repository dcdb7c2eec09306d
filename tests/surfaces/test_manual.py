import re
import tomllib
from pathlib import Path

import pytest

from hil.bench import Bench
from hil.config import Document
from hil.emulate import Emulation

DOCS = Path(__file__).parents[2] / "docs"
REST = """
[bench]
frequency_hz = 5.53e9

[radios.sdr]
driver = "pluto"
uri = "serial:/nonexistent/tty"
tx_gain_db = -10
"""


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "example", examples("surfaces.md", "toml"), ids=lambda text: text.split('"')[1]
)
def test_each_printed_board_reaches_its_emulated_cells(example):
    tables = tomllib.loads(REST + example)
    ((name, table),) = tables["surfaces"].items()
    if table.get("greeting") and "host" not in table:
        table["boot_s"] = 0  # a pty does not reset its board, so no greeting comes
    with (
        Emulation(Document(tables, "manual", DOCS)) as emulation,
        Bench(emulation.document) as bench,
    ):
        codes = bench.layout.random_codes(1, emulation.world.fixed("test"))[name][0]
        bench.write(codes)
        assert bench.check()
        assert (emulation.world.codes[name] == codes).all()


def test_the_printed_stack_settings_reach_their_layers():
    (example,) = examples("emulators.md", "toml")
    boards = Emulation("sim-stack", tomllib.loads(example)).emulators["sim"].boards
    assert [board.settings.stuck for board in boards] == [False, True, False]
    assert all(board.settings.paced for board in boards)
