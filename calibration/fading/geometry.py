"""Links from a geometry: a line of sight, plus Rayleigh scatter or that of fixed points."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from hil.calibration.fading.links import Fades, Links
from hil.calibration.models.nominal import guided, line_of_sight
from hil.common.errors import InputError
from hil.common.geometry import Point, SurfaceSpec
from hil.common.layout import Layout
from hil.common.seeds import stream

NO_SIGHT_DB = -100.0
_NEAREST = 0.25  # of its nominal length: a moving receiver's path gains no more past this


@dataclass(frozen=True)
class Scatter:
    """What all links of a model share."""

    scatterers: int  # 0 for independent Rayleigh scatter between every pair of ends
    fresh: bool
    seed: int
    wavelength_m: float


class _Paths(nn.Module):
    """Free-space paths `[antennas, points]`, which follow the antennas when those move."""

    nominal: Tensor
    step_m: Tensor  # [antennas, points, 3]

    def __init__(self, nominal: np.ndarray, step_m: np.ndarray, wavelength_m: float) -> None:
        super().__init__()
        self._wavenumber = 2 * math.pi / wavelength_m
        self.register_buffer("nominal", torch.tensor(nominal, dtype=torch.complex64))
        self.register_buffer("step_m", torch.tensor(step_m, dtype=torch.float32))

    def forward(self, shift_m: Tensor | None) -> Tensor:
        """`[n or 1, antennas, points]` for the antennas' `shift_m` `[n, 3]`."""
        if shift_m is None:
            return self.nominal[None]
        nominal_m = self.step_m.norm(dim=-1)
        # As a difference of squares, the change keeps its precision on a long path.
        gained = 2 * torch.einsum("apd,nd->nap", self.step_m, shift_m)
        gained = gained + shift_m.square().sum(1)[:, None, None]
        length_m = (nominal_m.square() + gained).clamp_min(0).sqrt()
        turn = -self._wavenumber * gained / (length_m + nominal_m)
        return self.nominal * torch.polar(
            nominal_m / length_m.clamp_min(_NEAREST * nominal_m), turn
        )


class _Link(nn.Module):
    """From `antennas_m` to `ends_m`, which are cells or other antennas, at unit mean power."""

    gains: Tensor  # of the one fade, if that is fixed
    onward: Tensor  # [scatterers, ends]

    def __init__(
        self,
        scatter: Scatter,
        name: str,
        k_db: float,
        antennas_m: np.ndarray,
        ends_m: np.ndarray,
        sight: np.ndarray | None = None,
        normal: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        self._scatter, self._scattered = scatter, 1 / (1 + 10 ** (k_db / 10))
        self._has_sight = k_db > NO_SIGHT_DB or not scatter.scatterers
        self.sight = self._paths(antennas_m, ends_m, sight)
        self._shape = (len(antennas_m), len(ends_m))
        self.rays = None
        if scatter.scatterers:
            rng = stream(scatter.seed, "scatterers", name)
            points_m = _points(antennas_m.mean(0), ends_m.mean(0), normal, scatter.scatterers, rng)
            self.rays, self._shape = self._paths(antennas_m, points_m), (1, scatter.scatterers)
            onward = self._paths(points_m, ends_m).nominal / math.sqrt(scatter.scatterers)
            self.register_buffer("onward", onward)

    def fix(self, generator: torch.Generator) -> None:
        """Draw the one fade."""
        self.register_buffer("gains", self._draw(1, generator))

    def forward(self, blocks: int, generator: torch.Generator, shift_m: Tensor | None) -> Tensor:
        """`[blocks or 1, 1, antennas, ends]`."""
        gains = self._draw(blocks, generator) if self._scatter.fresh else self.gains
        if self.rays:
            link = (self.rays(shift_m) * gains) @ self.onward
            if not self._has_sight:
                return link[:, None]
        sight = self.sight(shift_m)
        if not self.rays:
            link = gains
            if shift_m is not None:  # the scatter loses what the line of sight does
                link = link * sight.abs().square().mean((1, 2), keepdim=True).sqrt()
        return (math.sqrt(1 - self._scattered) * sight + math.sqrt(self._scattered) * link)[:, None]

    def _draw(self, blocks: int, generator: torch.Generator) -> Tensor:
        shape = (blocks, *self._shape)
        device = self.sight.nominal.device
        return torch.randn(shape, dtype=torch.complex64, device=device, generator=generator)

    def _paths(
        self, from_m: np.ndarray, to_m: np.ndarray, link: np.ndarray | None = None
    ) -> _Paths:
        step_m, wavelength_m = from_m[:, None] - to_m, self._scatter.wavelength_m
        if link is None:
            link = np.exp(-2j * np.pi * np.linalg.norm(step_m, axis=-1) / wavelength_m)
        return _Paths(link, step_m, wavelength_m)


class _Guides(nn.Module):
    """The link along waveguides, which never fades."""

    link: Tensor

    def __init__(self, link: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("link", torch.tensor(link[None], dtype=torch.complex64))

    def forward(self, blocks: int, generator: torch.Generator, shift_m: Tensor | None) -> Tensor:
        return self.link


def _points(
    antenna_m: np.ndarray,
    end_m: np.ndarray,
    normal: np.ndarray | None,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Scatterers, uniform in a cube about the link's middle, on the antennas' side of a surface."""
    side_m = np.linalg.norm(antenna_m - end_m)
    points_m = (antenna_m + end_m) / 2 + side_m * rng.uniform(-0.5, 0.5, (count, 3))
    if normal is not None:
        outward = normal * np.sign((antenna_m - end_m) @ normal)
        points_m -= 2 * ((points_m - end_m) @ outward).clip(max=0)[:, None] * outward
    return points_m


class Geometry(Fades):
    """The links of `layout`. `k_db` is to the surfaces, from them, and on the direct path."""

    range_m: Tensor
    centre_m: Tensor

    def __init__(
        self,
        layout: Layout,
        scatter: Scatter,
        k_db: tuple[float, float, float],
        direct_db: float | None,
        rx_range_m: Point | None,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self._shape, self._moves = layout.shape, rx_range_m is not None
        self.varies = scatter.fresh or self._moves
        tx_m, rx_m = np.array(layout.antennas.tx_m), np.array(layout.antennas.rx_m)

        def link(name: str, spec: SurfaceSpec, layer: int, antennas_m: np.ndarray) -> nn.Module:
            if layer and layout.antennas.waveguides:
                return _Guides(guided(layout, spec))
            sight = line_of_sight(layout, spec, layer, antennas_m)[0]
            ends_m = spec.positions_m()[layer]
            key = f"{name} {('in', 'out')[-layer]}"
            return _Link(scatter, key, k_db[-layer], antennas_m, ends_m, sight, spec.axes()[0])

        self.routes = nn.ModuleList(
            link(name, spec, *end)
            for name, spec in layout.surfaces.items()
            for end in ((0, tx_m), (-1, rx_m))
        )
        self.direct = None if direct_db is None else _Link(scatter, "direct", k_db[2], rx_m, tx_m)
        self._direct_gain = 10 ** ((direct_db or 0) / 20)
        for one in self.modules() if not scatter.fresh else ():
            if isinstance(one, _Link):
                one.fix(generator)
        self.register_buffer("range_m", torch.tensor(rx_range_m or (0.0, 0.0, 0.0)))
        self.register_buffer("centre_m", torch.tensor(rx_m.mean(0), dtype=torch.float32))

    def forward(self, blocks: int, generator: torch.Generator) -> Links:
        shift_m = None
        if self._moves:
            draws = torch.rand((blocks, 3), device=self.range_m.device, generator=generator)
            shift_m = (2 * draws - 1) * self.range_m
        return self._links(blocks, generator, shift_m)

    def typical(self, generator: torch.Generator) -> Links:
        """The level is that at the receiver's nominal place."""
        return self._links(1, generator, None)

    def _links(self, blocks: int, generator: torch.Generator, shift_m: Tensor | None) -> Links:
        count = blocks if self.varies else 1
        links = [
            link(blocks, generator, shift_m if index % 2 else None).expand(count, -1, -1, -1)
            for index, link in enumerate(self.routes)
        ]
        if self.direct:
            direct = self._direct_gain * self.direct(blocks, generator, shift_m)
        else:
            direct = links[0].new_zeros(count, *self._shape)
        rx_m = None if shift_m is None else self.centre_m + shift_m
        return Links(direct, tuple(links[::2]), tuple(links[1::2]), rx_m=rx_m)


def require_in_front(layout: Layout, range_m: Point) -> None:
    """Refuse a receiver that could move through the plane of a surface."""
    for name, spec in layout.surfaces.items():
        normal = spec.axes()[0]
        depth_m = np.abs((np.array(layout.antennas.rx_m) - spec.positions_m()[-1, 0]) @ normal)
        if np.abs(normal) @ range_m >= depth_m.min():
            raise InputError(f"fading.rx_range_m would let the receiver pass the plane of {name}")
