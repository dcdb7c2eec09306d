"""Each function disables one safeguard in the client of a fault run."""

import threading
from contextlib import nullcontext

import hil.bench.bench
import hil.drivers.pausing
from hil.drivers.instruments.switch import VisaSwitch
from hil.drivers.radios.connection import Connection
from hil.drivers.surfaces.board import Board
from hil.drivers.surfaces.template import TemplateBoard


def no_read_back():
    TemplateBoard._verify = lambda *_: None


def no_switch_check():
    VisaSwitch.check = lambda _: True


def no_shutdown():
    Connection.shut_down = Connection.mute


def no_muting_before_a_stop():
    hil.drivers.pausing.mute_all = lambda _: None


def no_clean_up_on_termination():
    hil.bench.bench.exiting_on_termination = nullcontext


def a_bug():
    Board.check = lambda _: 1 / 0


def a_bug_in_a_thread():
    threading.Thread(target=lambda: 1 / 0).start()


def a_hang():
    Board.check = lambda _: threading.Event().wait()


def a_device_blamed_for_nothing():
    Board.check = lambda _: False
