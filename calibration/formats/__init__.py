"""Measurement files as labs save them. Nothing here needs torch."""

from calibration.formats.options import FileOptions
from calibration.formats.reading import read_measurements

__all__ = ["FileOptions", "read_measurements"]
