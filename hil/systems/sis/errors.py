"""Counting symbol and bit errors, with intervals that allow for errors coming in bursts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hil.common import intervals
from hil.systems.sis.detection import Reception, power
from hil.systems.sis.objectives import spectral_efficiency
from hil.training.tally import Scores

_DRAWN_SYMBOLS = 1000
_DRAWN_STREAMS = 4


class Count:
    """Errors among trials that come in equal blocks. With `fades`, each has a fade of its own."""

    def __init__(self, fades: bool) -> None:
        self.blocks = self.trials = self.errors = 0
        self._fades, self.by_block = fades, Scores()

    def add(self, errors: np.ndarray, trials_a_block: int) -> None:
        """`errors` is `[blocks]`."""
        self.blocks += len(errors)
        self.trials += len(errors) * trials_a_block
        self.errors += int(errors.sum())
        self.by_block.add(errors.astype(np.int32))

    @property
    def rate(self) -> float:
        return self.errors / self.trials

    def interval(self, draws: int = 1) -> tuple[float, float]:
        errors = self.by_block.by_draw(draws)
        return intervals.error_rate(errors, self.trials // self.blocks, self._fades)


class ErrorRates:
    """The symbol error rate, and the other figures of a link."""

    metric = "symbol_error_rate"
    higher_is_better = False

    def __init__(self, receive: Callable[[Tensor, Tensor], Reception], fades: bool) -> None:
        self._receive = receive
        self.symbols, self.bits = Count(fades), Count(fades)
        self._error_energy = self._efficiency = 0.0
        self._drawn: dict[str, Any] = {}

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        heard = self._receive(outputs, targets)
        flipped = (heard.decided() ^ heard.labels).flatten(1).cpu().numpy()
        symbols, bits = flipped.shape[1], len(heard.points).bit_length() - 1
        self.symbols.add(np.count_nonzero(flipped, axis=1), symbols)
        self.bits.add(np.bitwise_count(flipped).sum(1, dtype=int), symbols * bits)
        equalised = heard.equalised
        self._error_energy += float(power(equalised - heard.sent).sum())
        self._efficiency += float(spectral_efficiency(heard)) * len(flipped)
        if not self._drawn:
            points, labels = (
                values.transpose(0, 1).flatten(0, 2)[:_DRAWN_SYMBOLS, :_DRAWN_STREAMS].T.cpu()
                for values in (equalised, heard.labels)
            )
            self._drawn = {
                "points": torch.view_as_real(points).double().round(decimals=3).tolist(),
                "labels": labels.tolist(),
                "ideal": torch.view_as_real(heard.points).tolist(),
            }

    @property
    def samples(self) -> int:
        return self.symbols.blocks

    @property
    def value(self) -> float:
        return self.symbols.rate

    def interval(self, draws: int = 1) -> tuple[float, float]:
        return self.symbols.interval(draws)

    def by_sample(self, draws: int = 1) -> np.ndarray:
        return self.symbols.by_block.by_draw(draws)

    def details(self) -> dict[str, Any]:
        return {"streams": self._drawn}

    def facts(self, draws: int = 1) -> dict[str, Any]:
        """The counts behind the rates. `evm` is the rms error over the rms symbol."""
        return {
            "blocks": self.symbols.blocks,
            "symbols": self.symbols.trials,
            "symbol_errors": self.symbols.errors,
            "bits": self.bits.trials,
            "bit_errors": self.bits.errors,
            "ber": self.bits.rate,
            "ber_interval": self.bits.interval(draws),
            "evm": (self._error_energy / self.symbols.trials) ** 0.5,
            "bits_per_use": self._efficiency / self.symbols.blocks,
        }
