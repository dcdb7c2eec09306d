"""The systems that an experiment can name. Each is written once, against the channel seam."""

from hil.systems.aircnn import AirCnn
from hil.systems.diffractive import Diffractive
from hil.systems.focus import Focus
from hil.systems.lola import LolaMixture, LolaNetwork
from hil.systems.minn import Minn
from hil.systems.ota_linear import LinearClassifier
from hil.systems.sis import Sis
from hil.training.system import System

SYSTEMS: dict[str, type[System]] = {
    "minn": Minn,
    "ota-linear": LinearClassifier,
    "aircnn": AirCnn,
    "d2nn": Diffractive,
    "focus": Focus,
    "sis": Sis,
    "lola": LolaNetwork,
    "lola-mixture": LolaMixture,
}
