"""The server: a board, its description and a thread for each connection."""

import socket
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Literal

from pydantic import Field

from hil.common.errors import InputError, unknown
from hil.common.settings import Settings
from hil.sim_backends.emulators.base import HOST, TcpServer
from hil.sim_backends.emulators.faults import CUTS, Faults, FaultSettings, When
from hil.sim_backends.emulators.iiod.board import Board
from hil.sim_backends.emulators.iiod.client import Client
from hil.sim_backends.emulators.iiod.models import MODELS
from hil.sim_backends.emulators.iiod.tree import describe
from hil.sim_backends.emulators.iiod.wire import Wire
from hil.sim_backends.radio import SimRadio


class RadioFaultSettings(FaultSettings):
    overflow: When = 0.0  # counted in received blocks


class IiodSettings(Settings):
    """The keys of an emulated radio."""

    port: int = Field(0, ge=0, le=65535)
    board: Literal["pluto-2r2t", "ad9364"] | None = None  # if not the one the driver is named for
    chip: Literal["ad9363", "ad9364"] = "ad9364"  # what a Pluto is set to; it is sold as an AD9363
    faults: RadioFaultSettings = RadioFaultSettings()


class IiodEmulator:
    """Serves `device` as the board that `driver` expects."""

    Settings = IiodSettings
    board: Board
    server: TcpServer

    def __init__(
        self,
        driver: str,
        device: SimRadio,
        settings: IiodSettings,
        lock: AbstractContextManager[Any],
    ) -> None:
        if driver not in MODELS:
            raise unknown("emulated radio", driver, MODELS)
        board = settings.board or driver
        spec, model = device.spec, MODELS[board]
        if max(spec.tx, spec.rx) > model.channels:
            raise InputError(
                f"{device.name} has {spec.tx} transmit and {spec.rx} receive channels, "
                f"but {board} has {model.channels} of each"
            )
        if settings.chip == "ad9363" and not model.pluto:
            raise InputError(f"{device.name}: only a pluto has an ad9363")
        self.device, self.faults = device, Faults(settings.faults, device.name)
        self._model, self._settings, self._lock = model, settings, lock
        self._chip = settings.chip if model.pluto or model.channels == 1 else "ad9361"
        self._table: dict[str, Any] = {"driver": driver, "uri": "", **spec.model_dump()}
        if spec.tx:
            self._table["tx_gain_db"] = device.tx_gain_db
        if spec.rx:
            self._table["rx_gain_db"] = device.rx_gain_db

    def start(self) -> dict[str, Any]:
        """Power the board up, and return the bench-file table that reaches it."""
        self._power_on()
        facts = {
            "hw_model": f"{self._model.title} ({self._chip.upper()})",
            "hw_serial": self.device.identity()["serial"],
            "ad9361-phy,model": self._chip,
            "emulated": "metahil",
        }
        self._description = describe(facts, self.board.devices)
        self.server = TcpServer(self._serve, self._settings.port)
        return {**self._table, "uri": f"ip:{HOST}:{self.server.port}"}

    def stop(self) -> None:
        self.faults.stop()
        if hasattr(self, "server"):
            self.server.stop()

    def _power_on(self) -> None:
        overflows = partial(self.faults.strikes, "overflow")
        with self._lock:
            self.board = Board(self._model, self._chip == "ad9363", self.device, overflows)

    def _serve(self, connection: socket.socket) -> None:
        if self.faults.away:
            return
        wire = Wire(connection)
        client = Client(wire, self.board, self._description, self._lock)
        try:
            while (words := wire.words()) != ["EXIT"]:
                reply, fault = client.answer(words), self.faults.draw(" ".join(words))
                # libiio trusts a length, so one that was garbled into another could crash it.
                self.faults.deliver(fault, reply, wire.send, text=1)
                if fault == "reboot":
                    self._power_on()
                if fault in CUTS:
                    self.server.drop_clients()
                    return
        finally:
            client.release()
