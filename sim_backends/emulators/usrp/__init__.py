"""A simulated radio as a USRP B2xx, which libuhd reaches through a plug-in."""

from hil.sim_backends.emulators.usrp.emulator import UsrpEmulator

__all__ = ["UsrpEmulator"]
