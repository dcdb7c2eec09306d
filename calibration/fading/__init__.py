"""Statistical channels to and from ideal surfaces, with a fade for each block."""

from hil.calibration.fading.settings import FadingSettings

__all__ = ["FadingSettings"]
