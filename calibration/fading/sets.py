"""A set of channels from a file: a ray tracer's links, or the cascades that a bench gave."""

import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from calibration.fading.links import Fades, Links
from calibration.formats.variables import Arrays, read_variables
from drivers.errors import InputError
from drivers.specs import MAX_PORTS, SurfaceSpec
from drivers.stored import check_header, header, write_whole

FILE_NAME = "channels.npz"
MAX_VALUES = 2**26  # in one variable
_AXES = {
    "direct": ("n", "rx", "tx"),
    "into": ("n", "cells", "tx"),
    "out": ("n", "rx", "cells"),
    "cascade": ("n", "cells", "rx", "tx"),
    "rx_m": ("n", "xyz"),
}
_TEST_SHARE = 0.1


@dataclass(frozen=True)
class ChannelSet:
    """Checked variables, and the length of each of their axes."""

    path: Path
    arrays: Arrays
    sizes: dict[str, int]

    @classmethod
    def read(cls, path: Path, surfaces: dict[str, SurfaceSpec]) -> "ChannelSet":
        """The channels of an `.npz` or `.mat` file, for these surfaces."""
        limits = dict.fromkeys(_AXES, MAX_VALUES) | {"format_version": 1}
        arrays = read_variables(path, limits, _enough)
        if version := arrays.pop("format_version", None):
            check_header(header("channels") | {"format_version": version.item()}, "channels", path)
        if "cascade" in arrays and {"into", "out"} & set(arrays):
            raise InputError(f"{path}: give either cascade, or into and out")
        cells = sum(spec.cells for spec in surfaces.values())
        sizes, matlab = {"cells": cells, "xyz": 3}, path.suffix.lower() == ".mat"
        for name, array in arrays.items():
            axes = _AXES[name]
            if matlab:  # which drops the last axes when their length is 1
                arrays[name] = array = array.reshape(array.shape + (1,) * (len(axes) - array.ndim))
            wanted = [sizes.get(axis, axis) for axis in axes]
            found = [sizes.setdefault(a, n) for a, n in zip(axes, array.shape, strict=False)]
            if array.ndim != len(axes) or found != list(array.shape) or not array.size:
                raise InputError(
                    f"{path}: {name} must have the shape [{', '.join(axes)}], here "
                    f"[{', '.join(map(str, wanted))}], and has {list(array.shape)}"
                )
            if not np.isfinite(array).all() or (name == "rx_m" and array.dtype.kind == "c"):
                raise InputError(f"{path}: {name} holds a value that is NaN, infinite or not real")
            if name not in ("direct", "rx_m") and not array.any():
                raise InputError(f"{path}: {name} is zero throughout")
        if "cascade" in arrays and any(spec.layers > 1 for spec in surfaces.values()):
            raise InputError(f"{path}: a cascade is of one layer; a stack needs into and out")
        if sizes["n"] < 2 or max(sizes["rx"], sizes["tx"]) > MAX_PORTS:
            raise InputError(
                f"{path}: it needs two channels or more, to keep one for testing, and at most "
                f"{MAX_PORTS} ports at each end"
            )
        return cls(path, arrays, sizes)

    def span(self, testing: bool, test_channels: int | None) -> slice:
        """The last channels are for testing, and the others for training."""
        count = self.sizes["n"]
        kept = test_channels or math.ceil(_TEST_SHARE * count)
        if kept >= count:
            raise InputError(f"fading.test_channels leaves none of {self.path}'s {count} to train")
        return slice(count - kept, count) if testing else slice(count - kept)


def _enough(path: Path, found: dict[str, str], held: str) -> None:
    if "cascade" not in found and not {"into", "out"} <= set(found):
        raise InputError(f"{path}: it needs the variables into and out, or cascade, and has {held}")


def write_channels(folder: Path, **arrays: Any) -> None:
    """Store a set of channels, with its format version."""
    content = io.BytesIO()
    np.savez(content, **arrays, **header("channels"))
    write_whole(folder / FILE_NAME, content.getvalue())


class Stored(Fades):
    """Draws from the `used` channels of a set, at the level of those for `training`."""

    varies, relative_direct = True, False

    def __init__(
        self, channels: ChannelSet, surfaces: dict[str, SurfaceSpec], used: slice, training: slice
    ) -> None:
        super().__init__()
        self._used, self._training, sizes = used, training, channels.sizes
        kinds = {name: torch.float32 if name == "rx_m" else torch.complex64 for name in _AXES}
        given = {name: torch.tensor(a).to(kinds[name]) for name, a in channels.arrays.items()}
        direct = given.get("direct", torch.zeros(sizes["n"], sizes["rx"], sizes["tx"]) + 0j)
        cells = [spec.cells for spec in surfaces.values()]
        self._links = Links(
            direct[:, None],
            given["into"].mT[:, None].split(cells, -1) if "into" in given else (),
            given["out"][:, None].split(cells, -1) if "out" in given else (),
            given["cascade"][:, :, None] if "cascade" in given else None,
            given.get("rx_m"),
        )

    def forward(self, blocks: int, generator: torch.Generator) -> Links:
        return self._among(self._used, blocks, generator)

    def typical(self, generator: torch.Generator) -> Links:
        return self._among(self._training, 1, generator)

    def _among(self, span: slice, blocks: int, generator: torch.Generator) -> Links:
        device = generator.device
        if self._links.direct.device != device:
            self._links = self._links.each(lambda part: part.to(device))
        index = torch.randint(
            span.start or 0, span.stop, (blocks,), device=device, generator=generator
        )
        return self._links.each(lambda part: part[index])
