"""An experiment's `[fading]` table, and the model that it describes."""

import math
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hil.calibration.activation import ActivationSettings
from hil.calibration.fading.geometry import Geometry, Scatter, require_in_front
from hil.calibration.fading.links import MAX_FIELD_VALUES, Fades, LinkModel, field_values
from hil.calibration.fading.pair import MAX_LINK_VALUES, PairModel, Sight
from hil.calibration.fading.sets import ChannelSet, Stored
from hil.calibration.models.nominal import has_geometry
from hil.common.errors import InputError
from hil.common.geometry import Antennas, SurfaceSpec
from hil.common.layout import Layout
from hil.common.routes import require_facing
from hil.common.seeds import derive
from hil.common.settings import PathText, Settings
from hil.drivers.specs import SurfaceSettings

Decibels = Annotated[float, Field(ge=-100, le=200)]
_OF_LINKS = ("tx_k_db", "rx_k_db", "direct_k_db", "direct_db", "scatterers", "rx_range_m")
_OF_RECEIVERS = ("rx_k_db", "direct_db", "rx_range_m")


class FadingSettings(Settings):
    """An experiment's `[fading]` table."""

    frequency_hz: PositiveFloat
    antennas: Antennas = Antennas()
    surfaces: dict[str, SurfaceSettings] = Field(min_length=1)
    snr_db: Decibels = 20.0  # at each receive port, through the surfaces under random phases
    normalise: bool = True  # else the links keep their levels, and `snr_db` is the transmit SNR
    ricean_k_db: Decibels = 10.0
    tx_k_db: Decibels | None = None  # each link's own factor
    rx_k_db: Decibels | None = None
    direct_k_db: Decibels | None = None
    direct_db: Decibels | None = None  # the direct path's SNR over `snr_db`; none without it
    scatterers: int = Field(0, ge=0, le=1000)  # fixed points on each link, for Rayleigh scatter
    rx_range_m: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] | None = None
    line_of_sight: Sight = "spherical"  # between two surfaces in series
    fresh: bool = True  # a new fade for each block, or one for the whole run
    seed: NonNegativeInt | None = None  # of the scatterers and a fixed fade; else the experiment's
    continuous: bool = False  # cells take any phase, whatever their bits
    activation: ActivationSettings | None = None  # of the cells between a stack's layers
    channels_file: PathText | None = None
    test_channels: PositiveInt | None = None  # the last so many of that file

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for wrong, message in (
            (self.test_channels and not self.channels_file, "test_channels needs channels_file"),
            (
                self.direct_k_db is not None and self.direct_db is None,
                "direct_k_db needs direct_db",
            ),
            (
                self.activation and all(s.layers == 1 for s in self.surfaces.values()),
                "an activation acts between the layers of a stack, and no surface has two",
            ),
            (
                self.antennas.waveguides and (self.channels_file or self._changed(*_OF_RECEIVERS)),
                "waveguides are closed and fixed to the surface, so they go with none of "
                f"channels_file, {', '.join(_OF_RECEIVERS)}",
            ),
            (
                self.seed is not None and self.fresh and not self.scatterers,
                "seed is for a room that stays: give scatterers, or set fresh = false",
            ),
            (
                self.rx_range_m and not (self.fresh or self.scatterers),
                "a moving receiver cannot keep one Rayleigh fade; set fresh, or give scatterers",
            ),
        ):
            if wrong:
                raise InputError(message)
        if self.channels_file and (keys := self._changed(*_OF_LINKS, "fresh")):
            raise InputError(f"{keys[0]} cannot change the channels of channels_file")
        return self

    @property
    def provenance(self) -> dict[str, Any]:
        if self.channels_file:
            return {"kind": "fading model", "name": "a set of channels from a file"}
        return {"kind": "fading model", "name": "Saleh-Valenzuela" if self.scatterers else "Ricean"}

    def variables(self, folder: Path = Path()) -> set[str]:
        """What each fade is made of, by the names that a channels file would use."""
        if stored := self.channels(folder):
            return set(stored.arrays)
        return {"into", "out", *["direct"] * (self.direct_db is not None)}

    def channels(self, folder: Path = Path()) -> ChannelSet | None:
        """Those of `channels_file`."""
        if not self.channels_file:
            return None
        return ChannelSet.read(folder / self.channels_file, self._specs(folder), self.test_channels)

    def layout(self, folder: Path = Path()) -> Layout:
        """One tone, between the antennas that the table places or its file has."""
        surfaces = self._specs(folder)
        ports = {"tx": len(self.antennas.tx_m), "rx": len(self.antennas.rx_m)}
        if stored := self.channels(folder):
            ports = stored.sizes
        layout = Layout(
            frequency_hz=self.frequency_hz,
            tx=max(1, ports["tx"]),
            rx=max(1, ports["rx"]),
            surfaces=surfaces,
            antennas=self.antennas,
        )
        if not (has_geometry(layout) or self.channels_file):
            raise InputError("a fading model needs fading.antennas.tx_m and fading.antennas.rx_m")
        if (values := field_values(layout)) > MAX_FIELD_VALUES:
            raise InputError(
                f"the fading model's {values:,} field values (cells x layers x antennas) "
                f"pass the limit of {MAX_FIELD_VALUES:,}"
            )
        require_facing(layout.routes, layout.surfaces)
        if guides := self.antennas.waveguides:
            if len(surfaces) > 1:
                raise InputError("a fading model with waveguides takes one surface or stack")
            guides.ports(surfaces[layout.routes[0][0]], self.antennas.rx_m)
        if layout.is_pair:
            if keys := self._changed(*_OF_LINKS, "normalise", "channels_file", "activation"):
                raise InputError(f"fading.{keys[0]} is not for two surfaces in series")
            if (pairs := math.prod(s.cells for s in layout.surfaces.values())) > MAX_LINK_VALUES:
                raise InputError(
                    f"the two surfaces have {pairs:,} pairs of cells between them, past the "
                    f"fading model's limit of {MAX_LINK_VALUES:,}"
                )
        elif len(layout.routes) < len(layout.surfaces):
            raise InputError("a fading model with surfaces in series takes just two surfaces")
        elif self.line_of_sight == "plane":
            raise InputError("fading.line_of_sight is for two surfaces in series (antennas.routes)")
        if self.rx_range_m:
            require_in_front(layout, self.rx_range_m)
        return layout

    def model(
        self, layout: Layout, seed: int, testing: bool = False, folder: Path = Path()
    ) -> LinkModel | PairModel:
        """The model of this table. `seed` places its scatterers, and picks a fixed fade."""
        seed = seed if self.seed is None else self.seed
        if layout.is_pair:
            return PairModel(layout, self.ricean_k_db, self.fresh, seed, self.line_of_sight)
        generator = torch.Generator().manual_seed(derive(seed, "fade"))
        fades: Fades
        if stored := self.channels(folder):
            fades = Stored(stored, layout.surfaces, testing)
        else:
            into, out, direct = (
                self.ricean_k_db if k_db is None else k_db
                for k_db in (self.tx_k_db, self.rx_k_db, self.direct_k_db)
            )
            scatter = Scatter(self.scatterers, self.fresh, seed, layout.wavelength_m)
            fades = Geometry(
                layout, scatter, (into, out, direct), self.direct_db, self.rx_range_m, generator
            )
        model = LinkModel(layout, fades, self.activation)
        if self.normalise:
            model.normalise(seed, generator)
        return model

    def _specs(self, folder: Path) -> dict[str, SurfaceSpec]:
        return {name: s.spec(self.frequency_hz, folder) for name, s in self.surfaces.items()}

    def _changed(self, *keys: str) -> list[str]:
        return [key for key in keys if self.changed(key)]
