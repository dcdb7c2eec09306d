"""Messages: what is sent comes back, and anything else is refused by name."""

import contextlib
import struct

import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from hil.common.errors import DeviceError, InputError
from hil.drivers.remote import wire
from tests.remote.rig import client

REQUEST = wire.Request(device="ris", session="s", number=1, method="write")
MESSAGE = wire.encode(REQUEST, np.zeros((1, 2, 2), np.uint8))


def framed(header, body=b"", version=wire.VERSION):
    return b"metahil" + struct.pack("<BI", version, len(header)) + header + body


@given(
    arrays.arrays(
        st.sampled_from(["u1", "<f8", ">f8", "<c8", ">c16"]), arrays.array_shapes(min_side=0)
    )
)
def test_arrays_survive(array):
    header, back = wire.decode(wire.Request, wire.encode(REQUEST, array.T))
    assert (header.device, header.number) == ("ris", 1)
    np.testing.assert_array_equal(back, array.T)


@given(st.integers(0, len(MESSAGE)), st.integers(0, 3), st.binary(max_size=3))
def test_a_damaged_message_is_read_or_refused(place, cut, put):
    with contextlib.suppress(wire.WireError):
        header, array = wire.decode(wire.Request, MESSAGE[:place] + put + MESSAGE[place + cut :])
        assert array.shape == header.shape


def test_the_layout_is_the_documented_one():
    header = b'{"number":3,"dtype":"<f8","shape":[2]}'
    reply, array = wire.decode(wire.Reply, framed(header, struct.pack("<2d", 1.5, -2)))
    assert (reply.number, array.tolist()) == (3, [1.5, -2])


def test_an_oversized_array_is_not_sent():
    with pytest.raises(InputError, match="at most 64 MiB"):
        wire.encode(REQUEST, np.broadcast_to(np.uint8(0), wire.MAX_ARRAY_BYTES + 1))


@contextlib.contextmanager
def dealer(node):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        socket.connect(f"tcp://{node.address}")
        yield socket


def test_a_node_explains_bad_messages_and_carries_on(node):
    fields = b'{"device":"ris","session":"s","number":1,'
    with dealer(node) as socket:
        for message, cause in [
            (b"", "not a metahil message"),
            (framed(b"{}", version=2), "version 2"),
            (framed(b"[" * 5000), "malformed"),
            (framed(b" " * (wire.MAX_HEADER_BYTES + 1)), "at most"),
            (framed(fields + b'"method":"identity"}'), "method"),
            (framed(fields + b'"method":"write","dtype":"|O","shape":[1]}', bytes(8)), "dtype"),
            (MESSAGE[:-1], "size"),
            (MESSAGE, "no longer holds"),
            (framed(fields + b'"method":"open"}'), None),
            (wire.encode(REQUEST.model_copy(update={"number": 2})), "wrong argument"),
            (wire.encode(REQUEST.model_copy(update={"number": 3, "method": "mute"})), "cannot"),
            (wire.encode(REQUEST.model_copy(update={"number": 4, "method": "close"})), None),
        ]:
            socket.send(message)
            error = wire.decode(wire.Reply, socket.recv())[0].error
            assert cause in error if cause else error is None
    with client(node):
        pass


def test_a_node_hangs_up_on_an_oversized_message(node):
    with dealer(node) as socket, socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        socket.send(bytes(wire.MAX_BYTES + 1), copy=False)
        assert monitor.poll(20_000)
        socket.disable_monitor()
    with client(node):
        pass


def test_a_client_names_a_node_of_another_version(node, mocker):
    encode = wire.encode

    def newer(header, array=None):
        message = encode(header, array)
        return message[:7] + b"\x02" + message[8:] if isinstance(header, wire.Reply) else message

    mocker.patch.object(wire, "encode", newer)
    with pytest.raises(DeviceError, match=r"version 2 .* same release"), client(node):
        pass
