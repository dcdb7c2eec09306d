"""A simulated radio behind the iiod protocol, as a Pluto, an AD9361 board or an FMCOMMS5."""

from sim_backends.emulators.iiod.emulator import IiodEmulator

__all__ = ["IiodEmulator"]
