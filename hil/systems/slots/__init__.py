"""A network in time slots: one board and one power meter classify the sample on the board."""

from hil.systems.slots.network import Slots, SlotsSettings

__all__ = ["Slots", "SlotsSettings"]
