"""Statistical channels to and from ideal surfaces, with a fade for each block."""

from calibration.fading.settings import FadingSettings

__all__ = ["FadingSettings"]
