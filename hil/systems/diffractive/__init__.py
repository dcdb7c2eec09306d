"""A diffractive network: a stack that classifies the picture written on its first layer."""

from hil.systems.diffractive.network import Diffractive, DiffractiveSettings

__all__ = ["Diffractive", "DiffractiveSettings"]
