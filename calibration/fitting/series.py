"""The prior of a link between two surfaces in series, which carries only a few strong modes."""

import math

import torch
from torch import Tensor

from hil.calibration.models.network import Route

_SEED = 0.3  # of the faintest mode that probes can show; a mode at zero could never grow again
_LEAST_LINK = 0.01  # in norm over cells; a link that explains nothing would fade to zero


def sort_modes(first: Route, second: Route, noise: float) -> Tensor:
    """Rewrite the link as its orthogonal modes, and return their expected size `[tones, 1, modes]`.

    Each mode is expected to stay about as large as it is, so those that hold only noise fade.
    `noise` is the error power over the response's power, divided by the spare equations of a tone.
    """
    left, right = torch.linalg.qr(first.out), torch.linalg.qr(second.into.mT)
    turn_left, singular, turn_right = torch.linalg.svd(left.R @ right.R.mT)
    cells = (first.spec.cells + second.spec.cells) / 2
    whole = singular.norm(dim=1, keepdim=True).clamp_min(_LEAST_LINK * cells)
    faint = whole * math.sqrt(cells * noise) / 3
    root = singular.maximum(_SEED * faint).sqrt()
    first.out.copy_(left.Q @ turn_left * root[:, None])
    second.into.copy_(root[..., None] * turn_right @ right.Q.mT)
    return ((singular + faint) / cells).sqrt()[:, None]
