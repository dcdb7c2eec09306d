"""Finding, on a twin, the surface states that give wanted responses."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from hil.calibration.states import SurfaceState
from hil.calibration.twin import Twin
from hil.channels.bench import STALE_DB
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Codes
from hil.common.progress import progress
from hil.common.seeds import stream

_ROUNDS = 8
_VALUES_AT_ONCE = 2**19
_SURVEYED = 256  # random patterns
_PEAK_LEVELS = 4.0  # beyond this the states leave the range that calibration saw
_PEAK_LEVELS_A_ROOT_CELL = 0.4  # a small surface reaches less; one bit a cell gives at most 0.56
_CANCELLED = 0.25  # of the peak: the strongest static path that the cells are asked to cancel
_AUDIBLE_NOISE = 4.0
_AUDIBLE_ERROR = 3.0


@dataclass(frozen=True)
class ReachableResponses:
    """The responses that the surfaces can give on their liveliest port pair.

    They are `static + value * shape`, for a complex `value` up to `peak`.
    """

    pair: tuple[int, int]  # the receive and the transmit port
    shape: Tensor  # [tones], of unit rms: what the cells' slopes have in common
    static: Tensor  # [tones]; zero if the cells can cancel the static path
    peak: float
    floor: float  # nearer to a null than this, a frame could be lost
    error_power: float  # of one product: the twin's error and the receiver's noise

    @classmethod
    def of(cls, twin: Twin, seed: int) -> Self:
        """A level, in the constants above, is the rms by which random patterns move the pair."""
        twin.require_usable()
        layout = twin.layout
        responses = twin.model.predict(layout.random_codes(_SURVEYED, stream(seed, "reach")))
        spread = responses.var(0).mean(0)
        rx, tx = divmod(int(spread.argmax()), layout.tx)
        level = float(spread[rx, tx]) ** 0.5
        slope = slopes(twin, random_flat(twin, 8, seed), (rx, tx))[1]
        shape = torch.linalg.svd(slope.flatten(0, 1), full_matrices=False).Vh[0]
        peak = level * min(_PEAK_LEVELS, _PEAK_LEVELS_A_ROOT_CELL * slope.shape[1] ** 0.5)
        static = torch.from_numpy(responses.mean(0)[:, rx, tx]).to(shape)
        # The room may drift until the twin counts as stale, and no state may reach a null by then.
        error = max(twin.error_power**0.5, level * 10 ** (STALE_DB / 20))
        return cls(
            (rx, tx),
            shape.resolve_conj() * layout.tones**0.5,
            static * (_rms(static) > _CANCELLED * peak),
            peak,
            _AUDIBLE_NOISE * float(twin.noise_power[rx]) ** 0.5 + _AUDIBLE_ERROR * error,
            twin.error_power + float(twin.noise_power[rx]),
        )

    def best_scale(self, sizes: Tensor, power: Tensor) -> Tensor:
        """The value for a weight of 1, given the weights' `sizes` and their inputs' `power`.

        Too large a scale clips the largest weights, and too small a one leaves the rest to the
        floor and the twin's error. Where the inputs are weak, either costs little.
        """
        scales = self.peak / sizes.max() * torch.logspace(0, 1.5, 31, device=sizes.device)
        costs = []
        for scale in scales:
            values = sizes * scale
            kept = values.clamp(self.floor, self.peak) * (values > self.floor / 2)
            costs.append(((kept - values).square() + self.error_power) @ power / scale**2)
        return scales[torch.stack(costs).argmin()]

    def audible(self, targets: Tensor) -> Tensor:
        """`targets` `[n, tones]`, with those near a null moved out to the floor."""
        return targets * (self.floor / _rms(targets)).clamp_min(1)


def _rms(responses: Tensor) -> Tensor:
    return responses.abs().square().mean(-1, keepdim=True).sqrt()


@torch.enable_grad()
def slopes(twin: Twin, codes: Tensor, pair: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """One port pair's response `[n, tones]` at `codes` `[n, controls]`, and its derivative.

    The derivative `[n, controls, tones]` is with respect to each control's table response.
    """
    layout = twin.layout
    nominal = tables(twin).T.gather(0, codes).requires_grad_()
    sizes = [spec.control_count for spec in layout.surfaces.values()]
    pieces = zip(
        layout.surfaces.items(), nominal.split(sizes, 1), codes.split(sizes, 1), strict=True
    )
    states = {
        name: SurfaceState(_on_cells(piece, spec), _on_cells(index, spec))
        for (name, spec), piece, index in pieces
    }
    response = twin.model(states)[:, :, pair[0], pair[1]]
    # It is holomorphic, so the gradient of its real part is the derivative's conjugate.
    gradients = [
        torch.autograd.grad(tone.real.sum(), nominal, retain_graph=True)[0].conj()
        for tone in response.unbind(1)
    ]
    return response.detach(), torch.stack(gradients, -1)


def _on_cells(values: Tensor, spec: SurfaceSpec) -> Tensor:
    """`values` `[n, controls]` given to each control's cells, `[n, layers, rows, cols]`."""
    if spec.tied is None:
        return values.unflatten(1, spec.shape)
    return values[:, torch.tensor(spec.controls, device=values.device)]


def tables(twin: Twin) -> Tensor:
    """Each control's table `[controls, levels]`. A shorter one repeats, so any index is a code."""
    specs = twin.layout.surfaces.values()
    levels = torch.arange(max(spec.levels for spec in specs))
    rows = [
        torch.tensor(spec.table)[levels % spec.levels].expand(spec.control_count, -1)
        for spec in specs
    ]
    return torch.cat(rows).to(twin.model.scale)


def random_flat(twin: Twin, count: int, seed: int) -> Tensor:
    """Random codes `[count, controls]`."""
    codes = twin.layout.random_codes(count, stream(seed, "search"))
    specs = twin.layout.surfaces.items()
    flat = torch.cat([torch.from_numpy(spec.to_controls(codes[name])) for name, spec in specs], 1)
    return flat.long().to(twin.model.scale.device)


def find_states(
    twin: Twin, targets: Tensor, pair: tuple[int, int], seed: int
) -> tuple[Codes, Tensor]:
    """Codes whose responses on one port pair come closest to `targets` `[n, tones]`, and those.

    Each round changes cells greedily on the twin's linearisation, then asks the twin again. The
    changes get fewer, so coupling that the linearisation misses is corrected too.
    """
    table = tables(twin)
    step = max(1, _VALUES_AT_ONCE // table.numel())
    pieces = list(
        zip(random_flat(twin, len(targets), seed).split(step), targets.split(step), strict=True)
    )
    found, reached = [], []
    with progress(f"Choosing {len(targets)} surface states", len(pieces) * _ROUNDS) as tick:
        for codes, wanted in pieces:
            best, closest = codes, torch.full_like(wanted, torch.inf)
            for _ in range(_ROUNDS):
                response, slope = slopes(twin, codes, pair)
                closer = (response - wanted).norm(dim=1) < (closest - wanted).abs().norm(dim=1)
                best = torch.where(closer[:, None], codes, best)
                closest = torch.where(closer[:, None], response, closest)
                codes = _greedy(codes, wanted - response, slope, table)
                tick()
            found.append(best)
            reached.append(closest)
    specs = twin.layout.surfaces
    flat = torch.cat(found).split([spec.control_count for spec in specs.values()], 1)
    chosen = {
        name: spec.to_cells((piece % spec.levels).byte().cpu().numpy())
        for (name, spec), piece in zip(specs.items(), flat, strict=True)
    }
    return chosen, torch.cat(reached)


def _greedy(codes: Tensor, missing: Tensor, slope: Tensor, table: Tensor) -> Tensor:
    """Change one control at a time, in each row that which best supplies `missing` `[n, tones]`."""
    codes, rows = codes.clone(), torch.arange(len(codes), device=codes.device)
    strength = slope.abs().square().sum(-1, keepdim=True)
    for _ in range(max(8, len(table) // 6)):
        change = table - table.T.gather(0, codes)[..., None]
        pull = (change * (slope @ missing.conj()[..., None])).real
        gain = 2 * pull - strength * (change.real.square() + change.imag.square())
        most, move = gain.flatten(1).max(1)
        if not (most > 0).any():
            break
        cell, code = move // table.shape[1], move % table.shape[1]
        missing = missing - change[rows, cell, code, None] * slope[rows, cell]
        codes[rows, cell] = code
    return codes
