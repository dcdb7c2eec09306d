"""A lab's own measurement files."""

from typing import TYPE_CHECKING

from hil.common.lazy import exports

if TYPE_CHECKING:
    from hil.calibration.formats.options import FileOptions
    from hil.calibration.formats.reading import read_measurements

__all__ = ["FileOptions", "read_measurements"]
__getattr__ = exports(__name__, FileOptions="options", read_measurements="reading")
