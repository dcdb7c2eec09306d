"""Finding, on a twin, the surface states that give wanted responses."""

import torch
from torch import Tensor

from calibration.states import SurfaceState
from calibration.twin import Twin
from drivers.layout import Codes
from drivers.progress import progress
from drivers.seeds import stream

_ROUNDS = 8
_VALUES_AT_ONCE = 2**19


def slopes(twin: Twin, codes: Tensor, pair: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """One port pair's response `[n, tones]` at flat `codes` `[n, cells]`, and its derivative.

    The derivative `[n, cells, tones]` is with respect to each cell's table response.
    """
    layout = twin.layout
    nominal = tables(twin).T.gather(0, codes).requires_grad_()
    sizes = [spec.layers * spec.cells for spec in layout.surfaces.values()]
    pieces = zip(
        layout.surfaces.items(), nominal.split(sizes, 1), codes.split(sizes, 1), strict=True
    )
    with torch.enable_grad():
        states = {
            name: SurfaceState(piece.unflatten(1, spec.shape), index.unflatten(1, spec.shape))
            for (name, spec), piece, index in pieces
        }
        response = twin.model(states)[:, :, pair[0], pair[1]]
        # It is holomorphic, so the gradient of its real part is the derivative's conjugate.
        gradients = [
            torch.autograd.grad(tone.real.sum(), nominal, retain_graph=True)[0].conj()
            for tone in response.unbind(1)
        ]
    return response.detach(), torch.stack(gradients, -1)


def tables(twin: Twin) -> Tensor:
    """Every cell's table `[cells, levels]`. A shorter table repeats, so any index is a code."""
    specs = twin.layout.surfaces.values()
    levels = torch.arange(max(spec.levels for spec in specs))
    rows = [
        torch.tensor(spec.table)[levels % spec.levels].expand(spec.layers * spec.cells, -1)
        for spec in specs
    ]
    return torch.cat(rows).to(twin.model.scale)


def random_flat(twin: Twin, count: int, seed: int) -> Tensor:
    """Random flat codes `[count, cells]`."""
    codes = twin.layout.random_codes(count, stream(seed, "search"))
    flat = torch.cat([torch.from_numpy(c).flatten(1) for c in codes.values()], 1)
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
    flat = torch.cat(found).split([spec.layers * spec.cells for spec in specs.values()], 1)
    chosen = {
        name: (piece % spec.levels).unflatten(1, spec.shape).byte().cpu().numpy()
        for (name, spec), piece in zip(specs.items(), flat, strict=True)
    }
    return chosen, torch.cat(reached)


def _greedy(codes: Tensor, missing: Tensor, slope: Tensor, table: Tensor) -> Tensor:
    """Change one cell at a time, for each row the one that best supplies `missing` `[n, tones]`."""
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
