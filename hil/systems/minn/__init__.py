"""Metasurfaces-integrated neural networks, and the designs that they are compared with."""

from hil.systems.minn.system import Minn

__all__ = ["Minn"]
