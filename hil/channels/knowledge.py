"""What a transmitter, a receiver or a surface's controller knows of the channel, and its cost.

Passive probes cannot tell the link into a cell from the link out of it. They give the cascade:
what each cell of the last layers adds at unit response, and the direct path with all that is fixed.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from calibration.fading.links import LinkModel, Links
from calibration.fitting.scoring import decibels
from calibration.states import States, SurfaceState
from drivers.errors import InputError
from drivers.layout import Layout
from drivers.seeds import stream
from hil.channels.bench import BenchChannel
from hil.channels.models import FadingChannel, TwinChannel, noisy
from hil.channels.opposites import last_cells, last_layers, opposite_patterns, with_signs
from hil.channels.seam import Channel, beneath
from hil.sounding.designs import hadamard_rows

Kind = Literal["estimated", "free", "links"]

CHECKS = 4  # further patterns, kept out of an estimate to give its error
MAX_VALUES = 2**19  # of one estimate, and of its probes
MAX_CELLS = 4096
_WEAKEST = 0.1  # of the best-probed direction; weaker ones would only amplify noise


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

    codes: Tensor  # [probes + CHECKS, cells of every layer]
    drive: Tensor  # [probes + CHECKS, 1 + last cells]: what multiplies the cascade in each probe
    solver: Tensor  # [1 + last cells, probes]
    modelled: Tensor  # [1, probes + CHECKS, values]: the twin's responses

    def __init__(
        self, layout: Layout, kind: Kind, probes: int | None, surfaces: bool, refresh_samples: int
    ) -> None:
        super().__init__()
        self.layout, self.kind, self._surfaces = layout, kind, surfaces
        self.spent, self._refresh, self._served = Spent(), refresh_samples, 0
        self._measured: Tensor | None = None
        values, cells = math.prod(layout.shape), last_cells(layout) * surfaces
        self.probes = (probes or 1 << cells.bit_length()) if surfaces else 2
        if kind == "links":
            ends = [(s.cells * layout.tx, s.cells * layout.rx) for s in layout.surfaces.values()]
            self.sizes = [values, *(sum(sides) for sides in zip(*ends, strict=True) if surfaces)]
            return
        self.sizes = [values, values * cells][: 1 + surfaces]
        if cells > MAX_CELLS or values * max(self.probes, cells) > MAX_VALUES:
            raise InputError(
                f"knowledge of {cells:,} cells from {self.probes:,} probes of {values:,} values "
                f"passes the limit of {MAX_CELLS:,} cells or {MAX_VALUES:,} values in all"
            )
        self._design(cells)
        self.register_buffer("modelled", torch.zeros(1, len(self.codes), values) + 0j)

    def _design(self, cells: int) -> None:
        """Hadamard rows, so that every cell's term gains from every probe."""
        layout, codes = self.layout, opposite_patterns(self.layout)
        drive = np.ones((2, 1), complex)
        if cells:
            rng = stream(0, "knowledge")
            rows = itertools.islice(hadamard_rows(np.full(cells, 2), rng), self.probes)
            codes = with_signs(layout, np.vstack([*rows, rng.integers(2, size=(CHECKS, cells))]))
            tables = [
                np.array(layout.surfaces[name].table)[codes[name][:, -1]].reshape(-1, size)
                for name in last_layers(layout)
                for size in [layout.surfaces[name].cells]
            ]
            drive = np.hstack([np.ones((len(tables[0]), 1)), *tables])
        # About the mean, so that a table with a strong fixed part hides no cell.
        mean = drive[: self.probes, 1:].mean(0)
        terms = np.linalg.pinv(drive[: self.probes, 1:] - mean, rtol=_WEAKEST)
        solver = np.vstack([1 / self.probes - mean @ terms, terms])
        flat = np.hstack([array.reshape(len(drive), -1) for array in codes.values()])
        self.register_buffer("codes", torch.tensor(flat))
        self.register_buffer("drive", torch.tensor(drive, dtype=torch.complex64))
        self.register_buffer("solver", torch.tensor(solver, dtype=torch.complex64))

    @torch.no_grad()
    def prepare(self, channel: Channel) -> None:
        """Keep a twin's responses to the probes, which hold for the whole of training."""
        if isinstance(channel, TwinChannel):
            self.modelled.copy_(channel.response(self._states(slice(None))).flatten(1))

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
        source = beneath(channel)
        if isinstance(source, FadingChannel):
            assert links is not None
            terms = self._terms(source, links)
            if self.kind == "estimated":
                clean = self.drive @ terms
                terms = self._solved(noisy(clean, source.noise_power, source.generator), clean)
        elif self.kind == "free":
            terms = self.solver @ self.modelled[:, : self.probes]
        elif isinstance(source, TwinChannel):
            power = source.noise(self.drive.real.new_ones(1))[:, None].expand(self.layout.shape)
            probed = noisy(self.modelled, power.flatten(), source.generator)
            terms = self._solved(probed, probed)
        else:
            assert isinstance(source, BenchChannel)
            terms = self._from_bench(source, samples)
        return [terms[:, 0], terms[:, 1:].flatten(1)][: len(self.sizes)]

    def _terms(self, channel: FadingChannel, links: Links) -> Tensor:
        """The true direct path and cascade, `[fades, 1 + last cells, values]`."""
        assert isinstance(channel.model, LinkModel)
        terms = [links.direct[:, None]]
        if self._surfaces:
            terms.append(channel.model.cascade(links, self._states(slice(1))))
        return torch.cat(terms, 1).flatten(2)

    def _from_bench(self, air: BenchChannel, samples: int) -> Tensor:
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
