"""One opening of one device on a node: its requests, its heartbeat and the node's clock."""

import contextlib
import math
import secrets
import threading
import time
import weakref
from typing import Any

import numpy as np
import zmq
from zmq.utils.monitor import recv_monitor_message

from hil.common.errors import DeviceError, InputError
from hil.drivers.contracts import Clock
from hil.drivers.remote import wire
from hil.drivers.remote.endpoint import Endpoint
from hil.drivers.remote.keys import ClientKeys
from hil.drivers.retries import RETRIES

_FIRST_RETRY_S = 0.5
_LONGEST_RETRY_S = 4.0
_BEATS_PER_LEASE = 5
_HANDSHAKE = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


class NodeLost(DeviceError):
    """The node cannot be reached or understood, so the connection is of no more use."""


class NodeClock:
    """Translates a node's times, with an offset that moves only when an exchange refutes it.

    Averaging would put the network's jitter into every capture's time, and so into its phase.
    """

    def __init__(self) -> None:
        self._offset_s = math.nan

    def observe(self, asked_s: float, began_s: float, ended_s: float, answered_s: float) -> None:
        """The node worked from `began_s` to `ended_s`, between our two times."""
        least_s, most_s = asked_s - began_s, answered_s - ended_s
        if math.isnan(self._offset_s):
            self._offset_s = (least_s + most_s) / 2
        self._offset_s = max(least_s, min(self._offset_s, most_s))

    def local_s(self, node_s: float) -> float:
        return node_s + self._offset_s


class Connection:
    """Requests for the node's `device`, one at a time. Errors carry the bench's `name` for it."""

    def __init__(
        self,
        name: str,
        device: str,
        endpoint: Endpoint,
        keys: ClientKeys | None,
        timeout_s: float,
        clock: Clock,
    ) -> None:
        self._where = f"{name}: the node at {endpoint}"
        self._endpoint, self._keys, self._timeout_s, self._clock = endpoint, keys, timeout_s, clock
        self._envelope: dict[str, Any] = {"device": device, "session": secrets.token_hex(16)}
        self._number = 0
        self.node_clock = NodeClock()
        self._socket = self._new_socket()
        self._closed = threading.Event()
        # A forgotten connection falls silent, and the node then mutes its device.
        self.close = weakref.finalize(self, _hang_up, self._socket, self._closed)

    def connect(self) -> None:
        """Wait for the handshake, whose failure ZeroMQ would otherwise keep to itself."""
        # The default name holds a file descriptor, and could clash with a closing monitor's.
        name = f"inproc://handshake-{self._envelope['session']}"
        with self._socket.get_monitor_socket(_HANDSHAKE, name) as monitor:
            try:
                self._socket.connect(self._endpoint.url)
                if not monitor.poll(math.ceil(self._timeout_s * 1000)):
                    raise self._silent("is `metahil serve` running there?")
                event = recv_monitor_message(monitor)["event"]
            finally:
                self._socket.disable_monitor()
        if event != zmq.EVENT_HANDSHAKE_SUCCEEDED:
            cause = "`key` is not one of its clients' keys" if self._keys else "it may need a `key`"
            raise NodeLost(f"{self._where} refuses the connection: {cause}")

    def keep(self, lease_s: float) -> None:
        """Renew the lease from a thread, however long the caller is busy elsewhere."""
        socket = self._new_socket()
        socket.connect(self._endpoint.url)
        beat = wire.encode(wire.Request(**self._envelope, number=0, method="beat"))
        arguments = socket, beat, lease_s / _BEATS_PER_LEASE, self._closed
        threading.Thread(target=_beat, args=arguments, name="heartbeat", daemon=True).start()

    def call(
        self, method: str, array: np.ndarray | None = None, **fields: Any
    ) -> tuple[wire.Reply, Any]:
        """Ask until the node answers. It acts once, however often it is asked."""
        self._number += 1
        request = wire.Request(**self._envelope, number=self._number, method=method, **fields)
        message = wire.encode(request, array)
        asked_s = self._clock.now_s()
        # Only our own waits count, so the time that this process spends stopped does not.
        left_s, wait_s, garbled = self._timeout_s, _FIRST_RETRY_S, 0
        while left_s > 0:
            with contextlib.suppress(zmq.Again):
                self._socket.send(message, zmq.NOBLOCK)
            try:
                if answer := self._answer(time.monotonic() + min(wait_s, left_s)):
                    break
            except wire.WireError as error:
                if (garbled := garbled + 1) > RETRIES:
                    raise NodeLost(f"{self._where}: {error}") from error
                continue
            left_s, wait_s = left_s - wait_s, min(2 * wait_s, _LONGEST_RETRY_S)
        else:
            raise self._silent(
                f"`{method}` is unconfirmed. A node that still runs, or was stopped with "
                "Ctrl-Z, mutes its transmitters; if it died, check them"
            )
        reply = answer[0]
        if reply.error is not None:
            raise (InputError if reply.bad_input else DeviceError)(f"{self._where}: {reply.error}")
        self.node_clock.observe(asked_s, reply.began_s, reply.ended_s, self._clock.now_s())
        return answer

    def _answer(self, until_s: float) -> tuple[wire.Reply, Any] | None:
        """The reply to the last request. Those to earlier ones are dropped."""
        while self._socket.poll(math.ceil(max(until_s - time.monotonic(), 0) * 1000)):
            reply, array = wire.decode(wire.Reply, self._socket.recv())
            if reply.number in (self._number, None):
                return reply, array
            if time.monotonic() > until_s:
                break
        return None

    def _silent(self, advice: str) -> NodeLost:
        return NodeLost(f"{self._where} gave no answer in {self._timeout_s:g} s: {advice}")

    def _new_socket(self) -> zmq.Socket:
        socket: zmq.Socket = zmq.Context.instance().socket(zmq.DEALER)
        socket.linger, socket.maxmsgsize, socket.sndhwm = 0, wire.MAX_BYTES, 4
        if self._keys:
            socket.curve_secretkey = secret = self._keys.secret.encode()
            socket.curve_publickey = zmq.curve_public(secret)
            socket.curve_serverkey = self._keys.node.encode()
        return socket


def _hang_up(socket: zmq.Socket, closed: threading.Event) -> None:
    closed.set()
    socket.close()


def _beat(socket: zmq.Socket, beat: bytes, every_s: float, closed: threading.Event) -> None:
    with socket:
        while not closed.wait(every_s):
            with contextlib.suppress(zmq.Again):
                socket.send(beat, zmq.NOBLOCK)
