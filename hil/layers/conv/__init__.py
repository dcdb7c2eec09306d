"""Convolutions computed by surfaces (AirCNN)."""

from hil.layers.conv.imitation import Imitation
from hil.layers.conv.layer import OtaConv2d
from hil.layers.conv.ricean import ricean_channel
from hil.layers.conv.schedule import SCHEMES, Schedule

__all__ = ["SCHEMES", "Imitation", "OtaConv2d", "Schedule", "ricean_channel"]
