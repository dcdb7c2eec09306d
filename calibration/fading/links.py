"""The links of some fades, and the response that surfaces make of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from hil.calibration.activation import ActivationSettings
from hil.calibration.stack import Stack
from hil.calibration.states import States, states_of
from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.common.seeds import stream

MAX_FIELD_VALUES = 2**27  # in one training step: 1 GiB, before the gradients
_FIELD_VALUES_AT_ONCE = 2**22  # without gradients


@dataclass(frozen=True)
class Links:
    """`n` fades, or 1 that all blocks share. A measured one has a `cascade` as its routes."""

    direct: Tensor  # [n, tones, rx, tx]
    into: tuple[Tensor, ...] = ()  # for each surface, [n, tones, tx, cells]
    out: tuple[Tensor, ...] = ()  # for each surface, [n, tones, rx, cells]
    cascade: Tensor | None = None  # [n, cells of all surfaces, tones, rx, tx]
    rx_m: Tensor | None = None  # [n, 3]: the centre of a receiver that moves

    def each(self, change: Callable[[Tensor], Tensor]) -> "Links":
        """A copy with `change` applied to every tensor."""
        return Links(
            change(self.direct),
            tuple(map(change, self.into)),
            tuple(map(change, self.out)),
            *(None if part is None else change(part) for part in (self.cascade, self.rx_m)),
        )

    def scaled(self, surfaces: float, direct: float) -> "Links":
        """A copy with these gains on the routes over the surfaces and on the direct path."""
        return replace(
            self,
            direct=direct * self.direct,
            into=tuple(surfaces * link for link in self.into),
            cascade=None if self.cascade is None else surfaces * self.cascade,
        )

    def fed(self, symbols: Tensor) -> "Links":
        """The links with each use of `symbols` `[n, uses, tones, tx]` as a transmit port."""
        uses = symbols.transpose(1, 2)
        return replace(
            self,
            direct=self.direct @ uses.mT,
            into=tuple(uses @ link for link in self.into),
            cascade=None if self.cascade is None else self.cascade @ uses.mT[:, None],
        )


class Fades(nn.Module):
    """A source of links."""

    varies: bool  # from block to block
    relative_direct = True  # the direct path's level is set against the surfaces' scaled one

    def forward(self, blocks: int, generator: torch.Generator) -> Links:
        raise NotImplementedError

    def typical(self, generator: torch.Generator) -> Links:
        """One fade to measure the level by."""
        return self(1, generator)


def field_values(layout: Layout) -> int:
    """What one block keeps for its gradient: each layer's fields, and the links out."""
    surfaces = layout.surfaces.values()
    return layout.tones * sum(s.cells * (s.layers * layout.tx + layout.rx) for s in surfaces)


class LinkModel(nn.Module):
    """A direct path, and one route over each surface."""

    def __init__(
        self, layout: Layout, fades: Fades, activation: ActivationSettings | None = None
    ) -> None:
        super().__init__()
        self.layout, self.fades, self.activation = layout, fades, activation
        self.stacks = nn.ModuleList(Stack(s, layout.wavelength_m) for s in layout.surfaces.values())
        self._set_gain(1.0)

    def _set_gain(self, gain: float) -> None:
        """Scale the links into the surfaces, and with them the level of nonlinear cells."""
        self._gain = gain
        for stack in self.stacks:
            assert isinstance(stack, Stack)
            stack.activation = self.activation.activation(gain) if self.activation else None

    def normalise(self, seed: int, generator: torch.Generator) -> None:
        """Scale the routes so that unit power sent arrives as unit power under random phases."""
        layout = self.layout
        largest = max(spec.cells for spec in layout.surfaces.values())
        draws = [
            self.response(
                self.fades.typical(generator).scaled(1.0, 0.0),
                states_of(layout.random_codes(1, stream(seed, "level", index)), layout),
            )
            for index in range(max(4, min(256, 2**16 // largest)))
        ]
        self._set_gain(float(torch.cat(draws).abs().double().square().mean()) ** -0.5)

    def draw(self, blocks: int, generator: torch.Generator) -> Links:
        """A fade for each of `blocks`, or one for all if they do not vary."""
        if self.fades.varies:
            self._require_fit(blocks)
        direct = 1.0 if self.fades.relative_direct else self._gain
        return self.fades(blocks, generator).scaled(self._gain, direct)

    def forward(self, states: States, blocks: int, generator: torch.Generator) -> Tensor:
        """The response `[blocks or 1, tones, rx, tx]` under new fades."""
        pieces = self._pieces(states, blocks, generator)
        return torch.cat([self.response(links, some) for _, some, links in pieces])

    def carry(
        self, states: States, symbols: Tensor, generator: torch.Generator, held: Links | None = None
    ) -> Tensor:
        """`symbols` `[blocks, uses, tones, tx]` at the receiver, under `held` fades or new ones."""
        pieces = (
            [(slice(None), states, held)] if held else self._pieces(states, len(symbols), generator)
        )
        received = []
        for span, some, links in pieces:
            sent = symbols[span]
            fewer = _apart(some, len(links.direct)) > 1 and sent.shape[1] < sent.shape[3]
            if fewer or self.activation:
                # The symbols' own fields go through the stack, in place of each port's.
                received.append(self.response(links.fed(sent), some).permute(0, 3, 1, 2))
            else:
                received.append(through(self.response(links, some), sent))
        return torch.cat(received)

    def response(self, links: Links, states: States) -> Tensor:
        """`[n, tones, rx, tx]`. Without `states`, the surfaces are taken away."""
        if not states:
            return links.direct
        ordered = [states[name] for name in self.layout.surfaces]
        if links.cascade is not None:
            count = _apart(states, 1)
            cells = torch.cat([s.response.flatten(1).expand(count, -1) for s in ordered], 1)
            scattered = (cells[:, None] @ links.cascade.flatten(2))[:, 0]
            return links.direct + scattered.unflatten(1, links.direct.shape[1:])
        response = links.direct
        for stack, into, state, out in zip(
            self.stacks, links.into, ordered, links.out, strict=True
        ):
            assert isinstance(stack, Stack)
            response = response + stack.between(into, state, out)
        return response

    def cascade(self, links: Links, states: States) -> Tensor:
        """What each cell of the last layers adds at unit response, `[n, cells, tones, rx, tx]`.

        The layers before them are in the one state of `states`.
        """
        if links.cascade is not None:
            return links.cascade
        parts = []
        routes = zip(self.layout.surfaces, self.stacks, links.into, links.out, strict=True)
        for name, stack, into, out in routes:
            response = states[name].response.clone()
            response[:, -1] = 1
            fields = stack(into.flatten(1, 2), response).unflatten(1, into.shape[1:3])
            parts.append(torch.einsum("ntrc,ntxc->nctrx", out, fields))
        return torch.cat(parts, 1)

    def _pieces(
        self, states: States, blocks: int, generator: torch.Generator
    ) -> Iterator[tuple[slice, States, Links]]:
        """The blocks with their states and new fades: at once, or in pieces to save memory."""
        apart = _apart(states, blocks if self.fades.varies else 1)
        step = max(1, _FIELD_VALUES_AT_ONCE // field_values(self.layout))
        if torch.is_grad_enabled() or apart <= step:
            self._require_fit(apart)
            yield slice(None), states, self.draw(blocks, generator)
            return
        for start in range(0, apart, step):
            span = slice(start, start + step)
            some = {
                name: s if len(s.response) == 1 else type(s)(s.response[span])
                for name, s in states.items()
            }
            yield span, some, self.draw(min(step, apart - start), generator)

    def _require_fit(self, apart: int) -> None:
        if apart > (most := MAX_FIELD_VALUES // field_values(self.layout)):
            table = "training" if torch.is_grad_enabled() else "inference"
            raise InputError(
                f"{apart} fades or states of this size in one step pass the limit of {most}; "
                f"lower {table}.batch_size" + ", or set fading.fresh = false" * self.fades.varies
            )


def _apart(states: States, fades: int) -> int:
    """The blocks that each need a response of their own."""
    return max([fades, *(len(state.response) for state in states.values())])


def through(response: Tensor, symbols: Tensor) -> Tensor:
    """`response` `[blocks or 1, tones, rx, tx]` applied to `[blocks, uses, tones, tx]`."""
    if response.shape[:2] == (1, 1):
        return symbols @ response[0, 0].mT
    if len(response) == 1:
        return torch.einsum("trx,butx->butr", response[0], symbols)
    return torch.einsum("btrx,butx->butr", response, symbols)
