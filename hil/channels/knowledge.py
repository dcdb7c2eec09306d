"""What a transmitter, a receiver or a surface's controller knows of the channel, and its cost."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from hil.calibration.fading.links import Links
from hil.calibration.states import States, SurfaceState
from hil.channels.changes import ChangedRoom
from hil.channels.models import noisy
from hil.channels.seam import Channel, Fades, Forecasts, Measures, capability, model_of
from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.common.units import decibels
from hil.sounding.cascade import CascadeProbes, last_cells

Kind = Literal["estimated", "free", "links"]

MAX_VALUES = 2**19  # of one estimate, and of its probes


@dataclass
class Spent:
    """The estimates of a test, their cost, and their error on the further patterns."""

    estimates: int = 0
    bench_time_s: float = 0.0
    error_power: float = 0.0
    varying_power: float = 0.0

    @property
    def nmse_db(self) -> float | None:
        return decibels(self.error_power / self.varying_power) if self.varying_power else None


class Knowledge(nn.Module):
    """Gives complex `parts`, each `[fades or 1, size]`, for the fades that are held.

    Without `surfaces`, only the direct path is known. A bench is probed again once an estimate
    has served `refresh_samples`.
    """

    codes: Tensor  # [patterns, cells of every layer]
    drive: Tensor  # [patterns, 1 + last cells]: what multiplies the cascade in each probe
    solver: Tensor  # [1 + last cells, probes]
    modelled: Tensor  # [1, patterns, values]: the twin's responses

    def __init__(
        self, layout: Layout, kind: Kind, probes: int | None, surfaces: bool, refresh_samples: int
    ) -> None:
        super().__init__()
        self.layout, self.kind, self._surfaces = layout, kind, surfaces
        self.spent, self._refresh, self._served = Spent(), refresh_samples, 0
        self._measured: Tensor | None = None
        values, cells = math.prod(layout.shape), last_cells(layout) * surfaces
        if kind == "links":
            ends = [(s.cells * layout.tx, s.cells * layout.rx) for s in layout.surfaces.values()]
            self.sizes = [values, *(sum(sides) for sides in zip(*ends, strict=True) if surfaces)]
            return
        self.sizes = [values, values * cells][: 1 + surfaces]
        if values * max(probes or 0, 1 << cells.bit_length()) > MAX_VALUES:
            raise InputError(
                f"the probes of {cells:,} cells, with {values:,} values each, pass the limit of "
                f"{MAX_VALUES:,} values for one estimate"
            )
        design = CascadeProbes.of(layout, probes) if cells else CascadeProbes.of_direct_path(layout)
        self.probes, patterns = design.probes, len(design.drive)
        flat = np.hstack([array.reshape(patterns, -1) for array in design.codes.values()])
        # Stored with the weights, which are of use only with these very probes.
        self.register_buffer("codes", torch.tensor(flat))
        self.register_buffer("drive", torch.tensor(design.drive, dtype=torch.complex64))
        self.register_buffer("solver", torch.tensor(design.solver, dtype=torch.complex64))
        self.register_buffer("modelled", torch.zeros(1, patterns, values) + 0j)

    @torch.no_grad()
    def before_training(self, channel: Channel) -> None:
        """Keep a twin's responses to the probes, which hold for the whole of training."""
        if twin := capability(channel, Forecasts):
            self.modelled.copy_(twin.response(self._states(slice(None))).flatten(1))

    def reset(self) -> None:
        """Forget the last estimate, and count the cost from here."""
        self.spent, self._measured = Spent(), None

    def bench_probes(self, samples: int) -> float:
        """The probes that so many samples cost on a bench, on average."""
        return len(self.codes) * samples / self._refresh if self.kind == "estimated" else 0.0

    @torch.no_grad()
    def forward(self, channel: Channel, links: Links | None, samples: int) -> list[Tensor]:
        """What is known of `channel`, whose held `links` only a fading model has."""
        if self.kind == "links":
            assert links is not None
            ends = (torch.cat(end, -1) for end in (links.into, links.out) if self._surfaces)
            return [part.flatten(1) for part in (links.direct, *ends)]
        modelled = self.modelled
        if isinstance(channel, ChangedRoom):
            modelled = channel.probed(modelled, self.drive)
        if fading := capability(channel, Fades):
            assert links is not None
            terms = self._terms(fading, links)
            if self.kind == "estimated":
                clean = self.drive @ terms
                terms = self._solved(noisy(clean, fading.noise_power, fading.generator), clean)
        elif self.kind == "free":
            terms = self.solver @ modelled[:, : self.probes]
        elif bench := capability(channel, Measures):
            terms = self._from_bench(bench, samples)
        else:
            model = model_of(channel)
            assert model is not None
            power = model.noise(self.drive.real.new_ones(1))[:, None].expand(self.layout.shape)
            probed = noisy(modelled, power.flatten(), model.generator)
            terms = self._solved(probed, probed)
        return [terms[:, 0], terms[:, 1:].flatten(1)][: len(self.sizes)]

    def _terms(self, channel: Fades, links: Links) -> Tensor:
        """The true direct path and cascade, `[fades, 1 + last cells, values]`."""
        terms = [links.direct[:, None]]
        if self._surfaces:
            specs = self.layout.surfaces.values()
            cascade = channel.cascade(links, self._states(slice(1)))
            for spec, own in zip(specs, cascade.split([s.cells for s in specs], 1), strict=True):
                if spec.tied is not None:  # tied cells act as one
                    controls = torch.tensor(spec.controls[0].ravel(), device=own.device)
                    summed = own.new_zeros(len(own), spec.layer_controls, *own.shape[2:])
                    own = summed.index_add(1, controls, own)
                terms.append(own)
        return torch.cat(terms, 1).flatten(2)

    def _from_bench(self, air: Measures, samples: int) -> Tensor:
        if self._measured is None or self._served >= self._refresh:
            started_s = air.bench.elapsed_s
            probed = air.response(self._states(slice(None))).flatten(1)[None]
            self.spent.bench_time_s += air.bench.elapsed_s - started_s
            self._measured, self._served = self._solved(probed, probed), 0
        self._served += samples
        return self._measured

    def _solved(self, probed: Tensor, truth: Tensor) -> Tensor:
        """The terms from `probed` `[n, patterns, values]`. `truth` scores them."""
        terms = self.solver @ probed[:, : self.probes]
        if not self.training:
            self.spent.estimates += len(terms)
            if self._surfaces:
                error = self.drive[self.probes :] @ terms - truth[:, self.probes :]
                self.spent.error_power += float(error.abs().square().mean(1).sum())
                self.spent.varying_power += float(truth.var(1).sum())
        return terms

    def _states(self, span: slice) -> States:
        specs = self.layout.surfaces
        sizes = [spec.layers * spec.cells for spec in specs.values()]
        states = {}
        for (name, spec), flat in zip(specs.items(), self.codes[span].split(sizes, 1), strict=True):
            codes = flat.long().unflatten(1, spec.shape)
            states[name] = SurfaceState(self.drive.new_tensor(spec.table)[codes], codes)
        return states
