"""Stacked surfaces at both ends of a MIMO link (SIS), trained as a complex-valued network."""

from hil.systems.sis.detection import Reception
from hil.systems.sis.link import Sis

__all__ = ["Reception", "Sis"]
