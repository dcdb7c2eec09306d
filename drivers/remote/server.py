"""A node's server: who may connect, who holds the devices, and acting once on each request.

One thread owns the sockets and the leases. Each device has a thread of its own, so a slow board
cannot keep a transmitter from being muted.
"""

import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import zmq
from zmq.utils import z85

from hil.common.errors import DeviceError, InputError, MetahilError, unknown
from hil.common.progress import log
from hil.drivers.contracts import Clock
from hil.drivers.remote import wire
from hil.drivers.remote.endpoint import Endpoint
from hil.drivers.remote.keys import NodeKeys
from hil.drivers.remote.served import Served

_TICK_MS = 50
_QUEUED_MESSAGES = 16
_SILENCING = ("open", "close", "mute")


class _Slot:
    """A device, and the last session that opened it."""

    def __init__(self, name: str, served: Served) -> None:
        self.name, self.served = name, served
        self.worker = ThreadPoolExecutor(1, name)
        self.session = self.client = self.holder = ""
        self.is_open = False
        self.heard_s: float | None = None  # None once the lease has run out
        self.interrupted = False  # by a stop that the client has not been told of
        self.number = 0
        self.reply: Future[bytes] = Future()  # to request `number`


class Server:
    """Serves `devices` from `start` until `stop`. Constructing one binds nothing."""

    def __init__(
        self,
        devices: Mapping[str, Served],
        endpoint: Endpoint,
        keys: NodeKeys | None,
        lease_s: float,
        clock: Clock,
    ) -> None:
        if keys is None and not endpoint.is_loopback:
            raise InputError(
                f"{endpoint} can be reached from other computers, so it needs --key; "
                "`metahil keys` makes one"
            )
        if not 0.1 <= lease_s <= 600:
            raise InputError(f"the lease is from 0.1 to 600 s, not {lease_s:g}")
        self.endpoint = endpoint
        self._devices, self._keys, self._lease_s, self._clock = devices, keys, lease_s, clock
        self._stopping, self._posting = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, name="node", daemon=True)

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        """Listen. `endpoint` then has the port, if a free one was asked for."""
        with ExitStack() as opened:
            context = opened.enter_context(zmq.Context())
            context.setsockopt(zmq.LINGER, 0)
            self._gate, self._router, self._replies, self._outbox = (
                opened.enter_context(context.socket(kind))
                for kind in (zmq.REP, zmq.ROUTER, zmq.PULL, zmq.PUSH)
            )
            self._gate.bind("inproc://zeromq.zap.01")  # first: with no gate, any key gets in
            self._outbox.sndhwm = 0
            self._replies.bind("inproc://replies")
            self._outbox.connect("inproc://replies")
            self._listen()
            self._slots = {name: _Slot(name, served) for name, served in self._devices.items()}
            self._sockets = opened.pop_all()
        self._thread.start()

    def stop(self) -> None:
        """Close every device and stop listening."""
        self._stopping.set()
        self._thread.join()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Let each device finish its call, mute it, and hold new requests back during the block."""
        muted, over = threading.Semaphore(0), threading.Event()

        def pause(slot: _Slot) -> None:
            slot.served.silence()
            slot.interrupted = True
            muted.release()
            over.wait()

        slots = list(self._slots.values()) if self.running else []
        try:
            for slot in slots:
                slot.worker.submit(pause, slot)
            for _ in slots:
                muted.acquire()
            yield
        finally:
            over.set()

    def note_interruption(self) -> None:
        """Tell each client, in its next reply, that this process was stopped."""
        for slot in self._slots.values():
            slot.interrupted = True

    def _listen(self) -> None:
        router = self._router
        router.zap_domain = b"metahil"
        router.maxmsgsize = wire.MAX_BYTES
        router.rcvhwm = router.sndhwm = _QUEUED_MESSAGES
        if self._keys:
            router.curve_server, router.curve_secretkey = True, self._keys.secret.encode()
        try:
            router.bind(self.endpoint.url)
        except zmq.ZMQError as error:
            raise DeviceError(f"cannot listen on {self.endpoint}: {error}") from error
        port = Endpoint.of(router.getsockopt_string(zmq.LAST_ENDPOINT)).port
        self.endpoint = replace(self.endpoint, port=port)

    def _run(self) -> None:
        poller = zmq.Poller()
        for socket in (self._gate, self._router, self._replies):
            poller.register(socket, zmq.POLLIN)
        try:
            while not self._stopping.is_set():
                ready = dict(poller.poll(_TICK_MS))
                if self._gate in ready:
                    self._admit(self._gate.recv_multipart())
                if self._replies in ready:
                    self._router.send_multipart(self._replies.recv_multipart(copy=False))
                # After a stall of our own, the heartbeats that wait count before any lease ends.
                for _ in range(_QUEUED_MESSAGES * len(self._slots)):
                    if not self._router.poll(0):
                        break
                    peer, message, *_ = self._router.recv_multipart()
                    self._receive(peer, message)
                self._expire()
        finally:
            with self._sockets:
                for slot in self._slots.values():
                    slot.worker.submit(slot.served.release)
                for slot in self._slots.values():
                    slot.worker.shutdown()

    def _admit(self, request: list[bytes]) -> None:
        """Answer ZeroMQ's question about a new connection (ZAP, its RFC 27)."""
        version, number, _, address, _, mechanism, *credentials = request
        known = self._keys is None or (
            mechanism == b"CURVE"
            and z85.encode(credentials[0]).decode() in self._keys.clients.values()
        )
        if not known:
            log.warning("Refused an unknown key from %s", address.decode())
        self._gate.send_multipart([version, number, b"200" if known else b"400", b"", b"", b""])

    def _receive(self, peer: bytes, message: bytes) -> None:
        number = None
        try:
            request, array = wire.decode(wire.Request, message)
            number = request.number
            self._dispatch(peer, request, array)
        except MetahilError as error:
            self._post(peer, _failure(number, error))

    def _dispatch(self, peer: bytes, request: wire.Request, array: np.ndarray | None) -> None:
        slot = self._slots.get(request.device)
        ours = slot is not None and slot.session == request.session
        if slot and ours and slot.is_open:
            slot.heard_s = time.monotonic()
        if request.method == "beat":
            if slot and ours and slot.is_open and slot.served.tone_cut_off:
                slot.worker.submit(slot.served.resume)  # its meter may be on another computer
            return
        if request.method == "time" or (request.method == "close" and not ours):
            self._post(peer, self._success(request, self._clock.now_s(), self._lease_s))
            return
        if slot is None:
            raise unknown("device", request.device, self._slots)
        if request.method == "open" and not ours:
            self._claim(slot, request)
        elif not ours or (request.number > slot.number and not slot.is_open):
            raise DeviceError(
                "this client no longer holds the device: the node was restarted, or let another "
                "client in while this one was silent"
            )
        if request.number > slot.number:
            slot.number = request.number
            resumed = self._resume_tones(slot) if request.method not in _SILENCING else []
            slot.reply = slot.worker.submit(self._perform, slot, request, array, resumed)
            if request.method == "close":
                slot.is_open, slot.heard_s = False, None
                log.info("%s: closed", slot.name)
        if request.number == slot.number:
            slot.reply.add_done_callback(lambda done: self._post(peer, done.result()))

    def _resume_tones(self, asking: _Slot) -> list[Future[None]]:
        """Turn the sources of a client that is back on again, ahead of its request."""
        futures = []
        for slot in self._slots.values():
            # A lease that has just run out may not have muted its source yet.
            lapsed = slot.heard_s is None or slot.served.tone_cut_off
            if (
                slot.served.sends_a_tone
                and slot.is_open
                and slot.client == asking.client
                and lapsed
            ):
                slot.heard_s = time.monotonic()  # so that a new silence mutes it again
                futures.append(slot.worker.submit(slot.served.resume))
        return futures

    def _claim(self, slot: _Slot, request: wire.Request) -> None:
        others = [s for s in self._slots.values() if s.is_open and s.client != request.client]
        for other in others:
            if other.heard_s is not None:
                raise DeviceError(f"it is held by {other.holder}")
        for other in others:
            other.session, other.is_open = "", False
            other.worker.submit(other.served.release)
        slot.session, slot.client, slot.number = request.session, request.client, -1
        slot.holder = "".join(filter(str.isprintable, request.holder))
        slot.is_open, slot.heard_s = True, time.monotonic()
        log.info("%s: held by %s", slot.name, slot.holder)

    def _expire(self) -> None:
        for slot in self._slots.values():
            if slot.heard_s is not None and time.monotonic() - slot.heard_s > self._lease_s:
                slot.heard_s = None
                slot.worker.submit(slot.served.silence)
                log.warning("%s: its client has been silent for %g s", slot.name, self._lease_s)

    def _perform(
        self,
        slot: _Slot,
        request: wire.Request,
        array: np.ndarray | None,
        awaited: list[Future[None]],
    ) -> bytes:
        began_s = self._clock.now_s()
        try:
            for future in awaited:
                future.result()
            value, result = slot.served.perform(request, array, began_s)
            interrupted, slot.interrupted = slot.interrupted and request.method != "open", False
            return self._success(request, began_s, value, result, interrupted)
        except Exception as error:
            log.debug("%s failed", request.method, exc_info=True)
            return _failure(request.number, error)

    def _success(
        self,
        request: wire.Request,
        began_s: float,
        value: Any,
        array: np.ndarray | None = None,
        interrupted: bool = False,
    ) -> bytes:
        ended_s = self._clock.now_s()
        reply = wire.Reply(
            number=request.number,
            value=value,
            interrupted=interrupted,
            began_s=began_s,
            ended_s=ended_s,
        )
        return wire.encode(reply, array)

    def _post(self, peer: bytes, reply: bytes) -> None:
        with self._posting:
            self._outbox.send_multipart([peer, reply], copy=False)


def _failure(number: int | None, error: Exception) -> bytes:
    text = str(error) if isinstance(error, MetahilError) else f"{type(error).__name__}: {error}"
    bad_input = isinstance(error, InputError)
    return wire.encode(wire.Reply(number=number, error=text[:4000], bad_input=bad_input))
