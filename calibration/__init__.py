"""Differentiable channel models, and fitting them to measurements."""

from typing import TYPE_CHECKING

from hil.common.lazy import exports

if TYPE_CHECKING:
    from hil.calibration.fitting.fit import fit
    from hil.calibration.measurements import Measurements
    from hil.calibration.twin import Twin, load_twin

__all__ = ["Measurements", "Twin", "fit", "load_twin"]
__getattr__ = exports(
    __name__, fit="fitting.fit", Measurements="measurements", Twin="twin", load_twin="twin"
)
