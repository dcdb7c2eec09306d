"""The interface of every channel model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from hil.calibration.states import States, states_of
from hil.common.errors import InputError
from hil.common.layout import Codes, Layout, count, take

_FIELD_VALUES_AT_ONCE = 2**21


def complex_zeros(*shape: int) -> nn.Parameter:
    """A complex64 parameter that starts at zero."""
    return nn.Parameter(torch.zeros(shape, dtype=torch.complex64))


class Model(nn.Module):
    """A static channel, differentiable in the cells' responses. It is the base of a twin's model.

    A model of your own adds parameters of about unit size, and writes `scattered`. Name it as
    `calibration.model`, or pass it to `fit`. The fit sets the level and the direct path.

    Args:
        layout: The frequency, tones, ports and surfaces.
        options: A subclass's further arguments, as JSON values. They are stored with the twin.
    """

    family: str  # the name that it is stored under
    axes: tuple[str, ...] = ()  # the angles that it varies with
    scale: Tensor

    def __init__(self, layout: Layout, **options: Any) -> None:
        super().__init__()
        self.layout = layout
        self.options = options
        # Parameters are near 1 in size; this gives each tone and port pair its true level.
        self.register_buffer("scale", torch.ones(layout.shape, dtype=torch.complex64))
        self.direct = complex_zeros(*layout.shape)

    def forward(self, states: States) -> Tensor:
        """The complex response `[n, tones, rx, tx]`."""
        return self.scale * (self.direct + self.scattered(states))

    def scattered(self, states: States) -> Tensor:
        """The surfaces' part of the response, before scaling: complex `[n, tones, rx, tx]`.

        `states[name].response` holds each cell's nominal value, complex `[n, layers, rows, cols]`.
        """
        raise NotImplementedError

    def cell_table(self, name: str) -> tuple[complex, ...]:
        """The model's best knowledge of one surface's table."""
        return self.layout.surfaces[name].table

    def predict_at(self, codes: Codes, at: Mapping[str, ArrayLike] | None) -> np.ndarray:
        """`predict`, at the angles `at`. Only a model that has `axes` takes any."""
        if at is not None:
            raise InputError("this twin was fitted at one position, so it takes no `at`")
        return self.predict(codes)

    @torch.no_grad()
    def predict(self, codes: Codes) -> np.ndarray:
        """The response to a batch of valid `codes`, in pieces of bounded memory."""
        cells = sum(spec.cells * spec.layers for spec in self.layout.surfaces.values())
        step = max(1, _FIELD_VALUES_AT_ONCE // (cells * self.layout.tones * self.layout.tx))
        response = np.empty((count(codes), *self.layout.shape), np.complex64)
        for start in range(0, len(response), step):
            piece = take(codes, slice(start, start + step))
            states = states_of(piece, self.layout, self.scale.device)
            response[start : start + step] = self(states).cpu().numpy()
        return response
