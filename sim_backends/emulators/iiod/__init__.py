"""A simulated radio behind the iiod protocol, as one of Analog Devices' AD936x boards."""

from hil.sim_backends.emulators.iiod.emulator import IiodEmulator

__all__ = ["IiodEmulator"]
