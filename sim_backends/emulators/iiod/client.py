"""The iiod text protocol, for one connection."""

import errno
import time
from contextlib import AbstractContextManager
from typing import Any

from hil.sim_backends.emulators.iiod.board import Board
from hil.sim_backends.emulators.iiod.tree import Device, refusal, within
from hil.sim_backends.emulators.iiod.wire import Wire

MAX_BYTES = 2**24  # in one block, as in the kernel
_VERSION = "0.24.metahil"


class Client:
    """Answers one connection's commands. A buffer belongs to the connection that opened it."""

    def __init__(
        self, wire: Wire, board: Board, description: bytes, lock: AbstractContextManager[Any]
    ) -> None:
        self._wire, self._board, self._description, self._lock = wire, board, description, lock
        self._opened: dict[str, tuple[Device, int]] = {}  # with the mask, by the device's name

    def answer(self, words: list[str]) -> bytes:
        """Carry out one command, and return its reply. A refusal is minus its errno."""
        try:
            number, data = self._run(words)
        except ConnectionError:
            raise
        except OSError as error:
            number, data = -(error.errno or errno.EIO), b""
        except ValueError:
            number, data = -errno.EINVAL, b""
        return f"{number}\n".encode() + data

    def release(self) -> None:
        """Close the buffers of a client that has gone."""
        with self._lock:
            while self._opened:
                self._board.close(self._opened.popitem()[1][0])

    def _run(self, words: list[str]) -> tuple[object, bytes]:
        match words:
            case ["PRINT"]:
                return len(self._description), self._description + b"\n"
            case ["VERSION"]:
                return _VERSION, b""
            case ["TIMEOUT", _]:
                return 0, b""
            case ["GETTRIG", _]:
                raise refusal(errno.ENOENT)
            case ["READ", device, *address]:
                with self._lock:
                    value = f"{self._device(device).find(address).read()}\0".encode()
                return len(value), value + b"\n"
            case ["WRITE", device, *address, size]:
                text = self._wire.read(_size(size)).decode("latin-1").strip("\0\n ")
                if not (write := self._device(device).find(address).write):
                    raise refusal(errno.EACCES)
                with self._lock:
                    write(text)
                return size, b""
            case ["SET", device, "BUFFERS_COUNT", count]:
                if self._device(device) is self._board.adc:
                    self._board.rx_depth = int(within(int(count), 1, 2**16))
                return 0, b""
            case ["OPEN", device, count, mask, *flags] if flags in ([], ["CYCLIC"]):
                self._open(self._device(device), int(count), int(mask, 16), bool(flags))
                return 0, b""
            case ["CLOSE", device]:
                self._held(device, self._device(device))
                with self._lock:
                    self._board.close(self._opened.pop(self._device(device).name)[0])
                return 0, b""
            case ["READBUF", device, size]:
                return self._read_block(self._held(device, self._board.adc), _size(size))
            case ["WRITEBUF", device, size]:
                self._held(device, self._board.dac)
                return self._write_block(_size(size))
        raise refusal()

    def _open(self, device: Device, count: int, mask: int, cyclic: bool) -> None:
        if 2 * mask.bit_count() * count > MAX_BYTES:
            raise refusal(errno.ENOMEM)
        with self._lock:
            self._board.open(device, count, mask, cyclic)
            self._opened[device.name] = device, mask

    def _read_block(self, mask: int, size: int) -> tuple[int, bytes]:
        asked_s = self._board.radio.world.elapsed_s() - self._wire.age_s
        data = b""
        while len(data) < size:
            with self._lock:
                block, ready_s = self._board.pull(asked_s)
            data += block
            self._wait(ready_s)
        return size, f"{mask:08x}\n".encode() + data[:size]

    def _write_block(self, size: int) -> tuple[int, bytes]:
        self._wire.send(b"0\n")
        data = self._wire.read(size)
        with self._lock:
            free_s = self._board.push(data)
        self._wait(free_s)
        return size, b""

    def _wait(self, until_s: float) -> None:
        if (left_s := until_s - self._board.radio.world.elapsed_s()) > 0:
            time.sleep(left_s)

    def _device(self, device_id: str) -> Device:
        if device_id not in self._board.devices:
            raise refusal(errno.ENODEV)
        return self._board.devices[device_id]

    def _held(self, device_id: str, wanted: Device) -> int:
        """The mask of this connection's buffer on `wanted`, which `device_id` must name."""
        if self._device(device_id) is not wanted or wanted.name not in self._opened:
            raise refusal(errno.EBADF)
        return self._opened[wanted.name][1]


def _size(word: str) -> int:
    return int(within(int(word), 1, MAX_BYTES))
