from . import formats as formats
from .fitting.fit import fit as fit
from .measurements import Measurements as Measurements
from .models.base import Model as Model
from .positions.beams import design_beams as design_beams
from .twin import Twin as Twin
from .twin import load_twin as load_twin
