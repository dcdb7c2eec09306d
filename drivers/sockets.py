"""Ending a TCP connection in a way that a simple server survives."""

import contextlib
import socket
import time

from hil.common.signals import deferring_signals


def hang_up(connection: socket.socket, wait_s: float) -> None:
    """Say that nothing more will be sent, then read until the peer closes or `wait_s` is over.

    Closing with a reply unread sends a TCP reset. That kills a server that does not expect one,
    such as the OpenRIS's.
    """
    deadline_s = time.monotonic() + wait_s
    with deferring_signals(), contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
        while (left_s := deadline_s - time.monotonic()) > 0:
            connection.settimeout(left_s)
            if not connection.recv(2**16):
                return
