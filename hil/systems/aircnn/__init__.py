"""AirCNN: a complex-valued classifier whose middle convolution is computed by surfaces."""

from hil.systems.aircnn.classifier import AirCnn

__all__ = ["AirCnn"]
