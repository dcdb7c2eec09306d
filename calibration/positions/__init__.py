"""One twin over all the positions of a turntable, or of an antenna that moves round a surface."""

from hil.calibration.positions.beams import design_beams
from hil.calibration.positions.fit import fit_positions

__all__ = ["design_beams", "fit_positions"]
