"""A set of channels from a file: a ray tracer's links, or the cascades that a bench gave."""

import hashlib
import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hil.calibration.fading.links import Fades, Links
from hil.calibration.formats.variables import Arrays, listed, read_variables
from hil.common.errors import InputError
from hil.common.geometry import MAX_PORTS, SurfaceSpec
from hil.common.limits import require_within
from hil.common.stored import CHANNELS_FILE, check_header, header, write_whole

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
    """Checked variables, and the length of each of their axes.

    The last channels are for testing. A file of one is a static channel, which serves for both.
    """

    path: Path
    arrays: Arrays
    sizes: dict[str, int]
    training: slice
    testing: slice
    ignored: list[str]  # the file's other variables

    @classmethod
    def read(
        cls, path: Path, surfaces: dict[str, SurfaceSpec], test_channels: int | None = None
    ) -> "ChannelSet":
        """The channels of an `.npz` or `.mat` file, for these surfaces."""
        ignored: list[str] = []

        def choose(path: Path, found: dict[str, str], held: list[str]) -> None:
            if "cascade" not in found and not {"into", "out"} <= set(found):
                raise InputError(
                    f"{path}: it needs the variables into and out, or cascade, and has "
                    f"{listed(held)}"
                )
            ignored.extend(name for name in held if name not in (*found.values(), "format"))

        limits = dict.fromkeys(_AXES, MAX_VALUES) | {"format_version": 1}
        arrays = read_variables(path, limits, choose)
        if version := arrays.pop("format_version", None):
            check_header(header("channels") | {"format_version": version.item()}, "channels", path)
        if "cascade" in arrays and {"into", "out"} & set(arrays):
            raise InputError(f"{path}: give either cascade, or into and out")
        if "cascade" in arrays and any(spec.layers > 1 for spec in surfaces.values()):
            raise InputError(f"{path}: a cascade is of one layer; a stack needs into and out")
        arrays, sizes = _shaped(path, arrays, sum(spec.cells for spec in surfaces.values()))
        count = sizes["n"]
        first = count - (test_channels or math.ceil(_TEST_SHARE * count))
        if first <= 0 and test_channels:
            raise InputError(f"fading.test_channels leaves none of {path}'s {count} to train")
        return cls(path, arrays, sizes, slice(0, max(first, 1)), slice(first, count), ignored)

    def record(self) -> dict[str, Any]:
        """What a run keeps, to know the channels that it was trained on."""
        count = self.training.stop
        return {"path": str(self.path.resolve()), "trained": count, "sha256": self._digest(count)}

    def require_unseen(self, record: dict[str, Any]) -> None:
        """Refuse test channels that the run of `record` was trained on."""
        trained = record["trained"]
        if 0 < self.testing.start < trained and self._digest(trained) == record["sha256"]:
            raise InputError(
                f"the model was trained on the first {trained} channels of {self.path}, so "
                f"fading.test_channels is at most {self.sizes['n'] - trained}"
            )

    def notes(self) -> list[str]:
        """What a reader of the run's figures must know."""
        tested = self.testing.stop - self.testing.start
        notes = [
            f"The test drew from {tested:,} of the file's {self.sizes['n']:,} channels. Its "
            "intervals hold for those, and leave out the spread from one channel to another."
        ]
        if self.ignored:
            notes.append(
                f"These variables of the file were not used: {listed(self.ignored)}. The names "
                f"that are read are {', '.join(_AXES)}."
            )
        return notes

    def _digest(self, count: int) -> str:
        digest = hashlib.sha256()
        for name in sorted(self.arrays):
            digest.update(self.arrays[name][:count].astype(np.complex64).tobytes())
        return digest.hexdigest()


def _shaped(path: Path, given: Arrays, cells: int) -> tuple[Arrays, dict[str, int]]:
    """Each variable with all of its axes. One that is the same in every channel is repeated."""
    arrays, sizes = {}, {"cells": cells, "xyz": 3}
    for name, array in given.items():
        lacking = (1,) * (len(_AXES[name]) - array.ndim)
        # MATLAB drops the last axes when their length is 1.
        matlab = path.suffix.lower() == ".mat"
        arrays[name] = array.reshape(array.shape + lacking if matlab else lacking[:1] + array.shape)
    count = sizes["n"] = max(len(array) for array in arrays.values())
    for name, array in arrays.items():
        axes, shape = _AXES[name], [count if len(array) == 1 else len(array), *array.shape[1:]]
        wanted = [sizes.get(axis, axis) for axis in axes]
        found = [sizes.setdefault(a, n) for a, n in zip(axes, shape, strict=False)]
        if array.ndim != len(axes) or found != shape or not array.size:
            raise InputError(
                f"{path}: {name} must have the shape [{', '.join(axes)}], here "
                f"[{', '.join(map(str, wanted))}], and has {list(given[name].shape)}"
            )
        if not np.isfinite(array).all() or (name == "rx_m" and array.dtype.kind == "c"):
            raise InputError(f"{path}: {name} holds a value that is NaN, infinite or not real")
        if name not in ("direct", "rx_m") and not array.any():
            raise InputError(f"{path}: {name} is zero throughout")
        require_within(path, f"values in {name}", shape, MAX_VALUES)
        arrays[name] = np.broadcast_to(array, shape)
    if max(sizes["rx"], sizes["tx"]) > MAX_PORTS:
        raise InputError(f"{path}: it may have at most {MAX_PORTS} ports at each end")
    return arrays, sizes


def write_channels(folder: Path, **arrays: Any) -> None:
    """Store a set of channels, with its format version."""
    content = io.BytesIO()
    np.savez(content, **arrays, **header("channels"))
    write_whole(folder / CHANNELS_FILE, content.getvalue())


class Stored(Fades):
    """Draws from the training or the test channels of a set, at the level of the former."""

    varies, relative_direct = True, False

    def __init__(
        self, channels: ChannelSet, surfaces: dict[str, SurfaceSpec], testing: bool
    ) -> None:
        super().__init__()
        self._training, sizes = channels.training, channels.sizes
        self._used = channels.testing if testing else channels.training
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
        index = torch.randint(span.start, span.stop, (blocks,), device=device, generator=generator)
        return self._links.each(lambda part: part[index])
