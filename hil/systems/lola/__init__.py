"""Ultra-LoLa: sensors send features in short packets, and a server classifies by a deadline."""

from hil.systems.lola.mixture import LolaMixture
from hil.systems.lola.network import LolaNetwork

__all__ = ["LolaMixture", "LolaNetwork"]
