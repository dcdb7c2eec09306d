"""The controller that keeps a codebook. Its replies are those of the compiled firmware."""

import zlib

import numpy as np
import pytest

from hil.common.errors import DeviceError
from hil.drivers.surfaces.nearfieldris import mask_of
from hil.drivers.transports import serial_transport
from tests.surfaces.rig import served

PANEL = {"rows": 18, "cols": 34, "bits": 1}  # part of six tiles
BOOK = b"CODEBOOK_BEGIN book 2 20 %x\n" % zlib.crc32(bytes(40))


def patterns(rig, count):
    return np.array([rig.pattern(seed) for seed in range(count)])


@pytest.mark.parametrize(
    "exchanges",
    [
        [(b" PING\r\n", b"PONG"), (b"\nping\n", b"ERR UNKNOWN_COMMAND")],
        [(b"STATUS\n", b"OK store=empty masks=0 mask_bytes=0 name=none backend=ram")],
        [(b"APPLY 0\n", b"ERR NO_CODEBOOK"), (b"APPLY 199999\n", b"ERR APPLY_ARGS")],
        [(b"CODEBOOK_BEGIN a 1 1\n", b"ERR CODEBOOK_BEGIN_ARGS")],
        [(b"CODEBOOK_BEGIN a 1025 20 0\n", b"ERR CODEBOOK_BEGIN_REJECTED")],
        [(BOOK, b"READY"), (b"ABORT\n" + bytes(34), b"ERR CRC_MISMATCH")],
        [
            (BOOK, b"READY"),
            (bytes(40), b"OK VERIFIED"),
            (b"STATUS\n", b"OK store=ram masks=2 mask_bytes=20 name=book crc=E9EC3DB1"),
            (b"APPLY 1\n", b"OK APPLY_QUEUED\r\nOK APPLIED 1"),
            (b"0\n", b"OK APPLY_QUEUED\r\nOK APPLIED 0"),
            (b"APPLY 2\n", b"ERR INDEX_OUT_OF_RANGE"),
        ],
    ],
)
def test_the_emulator_answers_as_the_firmware_does(exchanges):
    with served("nearfieldris", PANEL, line="socket") as rig:
        line = serial_transport(rig.table["port"], 5, 921_600)
        line.open()
        try:
            for request, reply in exchanges:
                line.send(request)
                assert line.read(len(reply) + 2) == reply + b"\r\n"
        finally:
            line.close()


@pytest.mark.parametrize(
    ("cell", "offset", "byte"),
    [
        ((0, 0), 20, 0x80),
        ((1, 0), 60, 0x80),
        ((1, 1), 100, 0x80),
        ((0, 1), 140, 0x80),
        ((2, 2), 180, 0x40),
        ((16, 16), 26, 0x80),
        ((62, 79), 1279, 0x01),
    ],
)
def test_each_cell_has_its_bit_in_the_mask(cell, offset, byte):
    codes, mask = np.zeros((1, 64, 80), np.uint8), bytearray(1280)
    codes[0][cell], mask[offset] = 1, byte
    assert mask_of(codes) == mask


def test_a_stored_codebook_is_uploaded_once_and_applied_by_number():
    with served("nearfieldris", PANEL) as rig, rig.opened() as board:
        book = patterns(rig, 5)
        board.store(book)
        heard = rig.overhear()
        board.store(book)
        for index in (3, 0, 4):
            board.write(book[index])
            assert np.array_equal(rig.cells, book[index])
        assert b"".join(heard) == b"APPLY 3\nAPPLY 0\nAPPLY 4\n"


def test_a_codebook_beyond_the_memory_goes_in_parts():
    with served("nearfieldris", PANEL, heap_bytes=2 * 1280) as rig:
        book = patterns(rig, 5)
        with rig.opened(retries=0) as board, pytest.raises(DeviceError, match="lower max_patterns"):
            board.store(book)
        with rig.opened(max_patterns=2) as board:
            board.store(book)
            for codes in book:
                board.write(codes)
                assert np.array_equal(rig.cells, codes)
            assert board.check()
        assert rig.emulator.uploads == 3


@pytest.mark.parametrize("stored", [True, False])
def test_a_reboot_without_a_banner_is_noticed_and_mended(stored):
    with served("nearfieldris", PANEL) as rig, rig.opened() as board:
        book = patterns(rig, 2)
        board.store(book[: 1 + stored])
        board.write(book[0])
        rig.emulator.reset(silently=True)
        board.write(book[1])
        assert np.array_equal(rig.cells, book[1])
        assert [board.check(), board.check()] == [False, True]


@pytest.mark.parametrize("left", [b"APPLY 0", b"CODEBOOK_BEGIN old 9 1280 0\n"])
def test_opening_after_a_killed_program_keeps_the_pattern(left):
    with served("nearfieldris", PANEL) as rig:
        book = patterns(rig, 3)
        with rig.opened() as board:
            board.store(book[:2])
            board.write(book[1])
            rig.emulator.received(left)
            board.line.drain()
        with rig.opened(timeout_s=0.3) as board:
            assert np.array_equal(rig.cells, book[1])
            board.write(book[2])
            assert np.array_equal(rig.cells, book[2])
