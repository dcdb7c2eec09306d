"""The two ends of a link, as layers: the power limit, and the receiver's one overall gain."""

import torch
from torch import Tensor, nn

from hil.channels.seam import symbol_power


def to_symbols(values: Tensor, tones: int, power_db: float = 0.0) -> Tensor:
    """Pair an encoder's outputs into symbols that keep to a channel's power limit.

    Args:
        values: Real `[n, 2 * tones * tx]`.
        tones: The layout's number of tones.
        power_db: Each sample's mean power on a tone, relative to the limit.

    Returns:
        Complex `[n, 1, tones, tx]`: for each sample, a block of one channel use.
    """
    unit = nn.functional.normalize(values, dim=1) * (tones * 10 ** (power_db / 10)) ** 0.5
    return torch.view_as_complex(unit.reshape(len(values), 1, tones, -1, 2))


class ReceiverGain(nn.Module):
    """Turns received symbols, complex `[n, ...]`, into real `[n, values]` of unit power.

    It scales by one real number, which follows the power in training and is fixed after `eval()`.
    It takes no arguments. `values` is twice the symbols of one sample: each real part, then its
    imaginary part.
    """

    power: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("power", torch.zeros(()))

    def forward(self, symbols: Tensor) -> Tensor:
        """Complex `[n, ...]` to real `[n, values]`."""
        power = self.power
        if self.training:
            power = symbol_power(symbols).mean() / symbols.shape[-1]
            self.power.lerp_(power.detach(), torch.where(self.power > 0, 0.1, 1.0))
        return torch.view_as_real(symbols).flatten(1) * power.clamp_min(1e-30).rsqrt()
