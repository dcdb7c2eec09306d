"""The twin that a lab would use without calibrating, for the `uncalibrated` control."""

import torch

from hil.calibration.anchor import find_anchor
from hil.calibration.models.nominal import nominal_model
from hil.calibration.twin import Scores, Twin


def nominal_twin(twin: Twin) -> Twin:
    """The nominal model of `twin`'s bench, with the same noise and the same port anchoring.

    It is given each port's gain and phase, so the control shows the cost of not knowing the room
    and the cells rather than that of the radios' random phases.
    """
    references = twin.references
    model = nominal_model(references.layout)
    anchor = find_anchor(model.predict(references.codes), references.response)
    model.scale.copy_(torch.from_numpy(anchor.gains))
    scores = Scores(model="nominal", probes=len(references), held_out=0)
    return Twin(model.to(twin.model.scale.device), scores, references)
