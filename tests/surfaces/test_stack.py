import threading

import numpy as np
import pytest

from hil.common.errors import DeviceError, InputError
from tests.surfaces.rig import RIS, build, served

STACK = {**RIS, "layers": 3, "gap_m": 0.1}
COMMON = {"driver": "template", "encoding": "hex", "reply": "OK\n", **RIS}


def test_each_board_gets_its_own_layer_at_the_same_time():
    with served("stack", STACK) as rig, rig.opened() as stack:
        together = threading.Barrier(3)
        for board in stack.boards:
            board.write = lambda codes, write=board.write: (together.wait(10), write(codes))
        stack.write(rig.pattern(0))
        assert np.array_equal([board.codes[0] for board in rig.emulator.boards], rig.pattern(0))
        assert np.array_equal(rig.cells, rig.pattern(0))
        assert stack.spec == rig.world.surfaces["ris"]


def test_one_check_restores_every_board_that_reset():
    with served("stack", STACK, all={"query": "?\n"}) as rig, rig.opened() as stack:
        stack.write(rig.pattern(0))
        rig.emulator.boards[0].reset()
        rig.emulator.boards[2].reset()
        assert [stack.check(), stack.check()] == [False, True]
        assert np.array_equal(rig.cells, rig.pattern(0))


def test_a_missing_board_is_named_and_the_others_are_closed():
    with served("stack", STACK) as rig:
        rig.emulator.boards[1].stop()
        stack = rig.driver()
        with pytest.raises(DeviceError, match=r"ris\[1\]: cannot open"):
            stack.open()
        assert not any(board.line.is_open for board in stack.boards)


@pytest.mark.parametrize(
    ("boards", "cause"),
    [
        ([], "one .* table for each layer"),
        ([{"port": "a"}, {"PORT": "a"}], "boards.1 repeats"),
        ([{"port": "a"}, {"port": "b", "rows": 4}], "boards.1: .*same rows"),
        ([{"port": "a", "gap_m": 1}], "belongs to the stack"),
        ([{"driver": "sim"}], "simulate a stack"),
        ([{"port": "a"}, {"prot": "b"}], "boards.1: .*did you mean 'port'"),
    ],
)
def test_boards_that_make_no_stack_are_refused(boards, cause):
    with pytest.raises(InputError, match=cause):
        build(driver="stack", gap_m=0.1, common=COMMON, boards=boards)
