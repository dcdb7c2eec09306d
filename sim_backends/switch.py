"""The simulated RF switch."""

from hil.common.errors import InputError
from hil.drivers.contracts import Context
from hil.drivers.specs import SwitchSpec
from hil.sim_backends.world import SimDevice

_SWITCHING_S = 0.001


class SimSwitch(SimDevice):
    """Picks which of the room's antennas an instrument channel reaches."""

    Settings = SwitchSpec

    def __init__(self, name: str, settings: SwitchSpec, context: Context) -> None:
        super().__init__(name, context)
        self.spec = settings
        self.world.switches[settings] = 0

    def select(self, port: int) -> None:
        self._require_open()
        if not 0 <= port < self.spec.ports:
            raise InputError(f"{self.name}: port {port} is not from 0 to {self.spec.ports - 1}")
        self.world.spend(_SWITCHING_S)
        self.world.switches[self.spec] = port
