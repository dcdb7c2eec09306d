"""The papers' systems. They are found as a lab's own are, through entry points."""

from hil.training.system import SYSTEMS, System

__all__ = ["SYSTEMS", "System"]
