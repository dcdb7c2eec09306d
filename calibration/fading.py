"""A statistical channel: Ricean links to and from ideal surfaces, with a fade for each block."""

import math
from pathlib import Path

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from calibration.fading_pair import MAX_LINK_VALUES, PairModel, Sight
from calibration.models.nominal import has_geometry, line_of_sight
from calibration.stack import Stack
from calibration.states import States, SurfaceState, states_of
from drivers.errors import InputError
from drivers.layout import Layout
from drivers.routes import require_facing
from drivers.seeds import derive, stream
from drivers.settings import Settings
from drivers.specs import Antennas, SurfaceSettings, SurfaceSpec

MAX_FIELD_VALUES = 2**27  # in one training step: 1 GiB, before the gradients
_FIELD_VALUES_AT_ONCE = 2**22  # without gradients


class FadingSettings(Settings):
    """An experiment's `[fading]` table."""

    frequency_hz: PositiveFloat
    antennas: Antennas
    surfaces: dict[str, SurfaceSettings] = Field(min_length=1)
    snr_db: float = Field(20.0, ge=-100, le=200)  # at each receive port, under random phases
    ricean_k_db: float = Field(10.0, ge=-100, le=200)
    line_of_sight: Sight = "spherical"  # between two surfaces in series
    fresh: bool = True  # a new fade for each block, or one for the whole run
    continuous: bool = False  # cells take any phase, whatever their bits

    def layout(self, folder: Path = Path()) -> Layout:
        """One tone, between the antennas that the table places."""
        layout = Layout(
            frequency_hz=self.frequency_hz,
            tx=max(1, len(self.antennas.tx_m)),
            rx=max(1, len(self.antennas.rx_m)),
            surfaces={n: s.spec(self.frequency_hz, folder) for n, s in self.surfaces.items()},
            antennas=self.antennas,
        )
        if not has_geometry(layout):
            raise InputError("a fading model needs fading.antennas.tx_m and fading.antennas.rx_m")
        if (values := _field_values(layout)) > MAX_FIELD_VALUES:
            raise InputError(
                f"the fading model's {values:,} field values (cells x layers x antennas) "
                f"pass the limit of {MAX_FIELD_VALUES:,}"
            )
        require_facing(layout.routes, layout.surfaces)
        if layout.is_pair:
            if (pairs := math.prod(s.cells for s in layout.surfaces.values())) > MAX_LINK_VALUES:
                raise InputError(
                    f"the two surfaces have {pairs:,} pairs of cells between them, past the "
                    f"fading model's limit of {MAX_LINK_VALUES:,}"
                )
        elif len(layout.routes) < len(layout.surfaces):
            raise InputError("a fading model with surfaces in series takes just two surfaces")
        elif self.line_of_sight == "plane":
            raise InputError("fading.line_of_sight is for two surfaces in series (antennas.routes)")
        return layout

    def model(self, layout: Layout, seed: int) -> "RiceanModel | PairModel":
        """The model of this table. `seed` picks its fade, if that is fixed."""
        if layout.is_pair:
            return PairModel(layout, self.ricean_k_db, self.fresh, seed, self.line_of_sight)
        return RiceanModel(layout, self.ricean_k_db, self.fresh, seed)


def _field_values(layout: Layout) -> int:
    """What one block keeps for its gradient: each layer's fields, and the links out."""
    surfaces = layout.surfaces.values()
    return layout.tones * sum(s.cells * (s.layers * layout.tx + layout.rx) for s in surfaces)


class _Route(nn.Module):
    into: Tensor  # [tones, tx, cells]
    out: Tensor  # [tones, rx, cells]

    def __init__(self, layout: Layout, spec: SurfaceSpec) -> None:
        super().__init__()
        self.stack = Stack(spec, layout.wavelength_m)
        for name, layer, ends_m in (
            ("into", 0, layout.antennas.tx_m),
            ("out", -1, layout.antennas.rx_m),
        ):
            link = line_of_sight(layout, spec, layer, np.array(ends_m))
            self.register_buffer(name, torch.tensor(link, dtype=torch.complex64))


class RiceanModel(nn.Module):
    """Scaled so that unit transmit power gives unit received power under random phases."""

    def __init__(self, layout: Layout, ricean_k_db: float, fresh: bool, seed: int) -> None:
        super().__init__()
        self.layout, self.fresh = layout, fresh
        self._scattered = 1 / (1 + 10 ** (ricean_k_db / 10))
        self.routes = nn.ModuleList(_Route(layout, spec) for spec in layout.surfaces.values())
        generator = torch.Generator().manual_seed(derive(seed, "fade"))
        if not fresh:
            for link in (b for name, b in self.named_buffers() if name.endswith(("into", "out"))):
                link.copy_(self._fade(link, 1, generator)[0])
        self._gain = 1.0
        largest = max(spec.cells for spec in layout.surfaces.values())
        draws = [
            self(
                states_of(layout.random_codes(1, stream(seed, "level", index)), layout),
                1,
                generator,
            )
            for index in range(max(4, min(256, 2**16 // largest)))
        ]
        self._gain = float(torch.cat(draws).abs().square().mean()) ** -0.5

    def forward(self, states: States, blocks: int, generator: torch.Generator) -> Tensor:
        """The response `[blocks or 1, tones, rx, tx]`."""
        apart = blocks if self.fresh else max(len(state.response) for state in states.values())
        values = _field_values(self.layout)
        if torch.is_grad_enabled() and apart * values > MAX_FIELD_VALUES:
            raise InputError(
                f"{apart} fades or states of this size in one step pass the limit of "
                f"{MAX_FIELD_VALUES // values}; lower training.batch_size"
                + (", or set fading.fresh = false" if self.fresh else "")
            )
        step = max(1, _FIELD_VALUES_AT_ONCE // values)
        if torch.is_grad_enabled() or apart <= step:
            return self._response(states, blocks, generator)
        pieces = [
            self._response(_some(states, start, step), min(step, apart - start), generator)
            for start in range(0, apart, step)
        ]
        return torch.cat(pieces)

    def _response(self, states: States, blocks: int, generator: torch.Generator) -> Tensor:
        parts = []
        for name, route in zip(self.layout.surfaces, self.routes, strict=True):
            assert isinstance(route, _Route)
            into, out = (
                self._fade(link, blocks, generator) if self.fresh else link[None]
                for link in (route.into, route.out)
            )
            fields = route.stack(into.flatten(1, 2), states[name].response)
            parts.append(out @ fields.unflatten(1, into.shape[1:3]).transpose(2, 3))
        return self._gain * sum(parts[1:], parts[0])

    def _fade(self, sight: Tensor, blocks: int, generator: torch.Generator) -> Tensor:
        draws = torch.randn(
            (blocks, *sight.shape), dtype=sight.dtype, device=sight.device, generator=generator
        )
        return math.sqrt(1 - self._scattered) * sight + math.sqrt(self._scattered) * draws


def _some(states: States, start: int, blocks: int) -> States:
    """The states of some blocks. One that all blocks share stays as it is."""
    return {
        name: s if len(s.response) == 1 else SurfaceState(s.response[start : start + blocks])
        for name, s in states.items()
    }
