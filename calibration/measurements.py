"""Measurements: surface patterns and what was received under each. Stored as HDF5."""

import io
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np

from hil.common.errors import InputError
from hil.common.layout import Codes, CodesLike, Layout, count, take
from hil.common.progress import log
from hil.common.stored import check_header, header, write_new

# What is known of the phase: all of it; all but one angle for each capture, or for each of its
# tones; or none of it, in which case a response is the square root of a power.
Phase = Literal["known", "per capture", "per tone", "power"]

_COLUMNS = ("response", "time_s", "drift", "missing")


def checked_batch(layout: Layout, codes: CodesLike) -> Codes:
    """`layout.checked` for a batch, without copying bytes that are valid already."""
    named = codes if isinstance(codes, dict) else dict.fromkeys(list(layout.surfaces)[:1], codes)
    ready = {
        name: array
        for name, spec in layout.surfaces.items()
        if isinstance(array := named.get(name), np.ndarray)
        and (array.dtype, array.shape[1:]) == (np.uint8, spec.shape)
        and int(array.max(initial=0)) < spec.levels
        and spec.tied is None
    }
    if len(ready) == len(named) == len(layout.surfaces) and len({*map(len, ready.values())}) == 1:
        return ready
    return layout.checked(codes, batch=True)


@dataclass(frozen=True)
class Measurements:
    """`n` probes. A pattern may occur more than once; such repeats give the noise floor.

    Attributes:
        layout: The frequency, tones, ports and surfaces.
        codes: Each surface's patterns, `[n, layers, rows, cols]`.
        response: Complex `[n, tones, rx, tx]`.
        phase: How much of the response's phase is true.
        time_s: `[n]`, since the first probe.
        drift: Complex `[n]`. The raw reading was `response * drift`.
        noise_power: `[rx]`, in one received symbol.
        provenance: Where the probes came from.
        missing: Boolean `[n]`: the probes that were too faint to read, whose response is 0.
        at: Where each probe was taken, if that varied: `[n]` under "azimuth_deg" or
            "elevation_deg", in the log's own numbers.

    Raises:
        InputError: The shapes disagree, or a code is out of range.
    """

    layout: Layout
    codes: Codes
    response: np.ndarray
    phase: Phase = "known"
    time_s: np.ndarray | None = None
    drift: np.ndarray | None = None
    noise_power: tuple[float, ...] | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    missing: np.ndarray | None = None
    at: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "codes", checked_batch(self.layout, self.codes))
        object.__setattr__(self, "response", np.asarray(self.response, np.complex64))
        if self.response.shape != (wanted := (count(self.codes), *self.layout.shape)):
            raise InputError(
                f"response must have shape [n, tones, rx, tx] = {list(wanted)}, "
                f"not {list(self.response.shape)}"
            )
        with np.errstate(all="ignore"):
            plainly_finite = np.isfinite(self.response.sum())  # needs no array of its own
        if not plainly_finite and not (finite := np.isfinite(self.response)).all():
            raise InputError(f"response at {np.argwhere(~finite)[0].tolist()} is not finite")

    def __len__(self) -> int:
        return len(self.response)

    @cached_property
    def pattern(self) -> np.ndarray:
        """Each probe's pattern number `[n]`, counted in order of first appearance."""
        flat = np.hstack([codes.reshape(len(self), -1) for codes in self.codes.values()])
        numbers: dict[bytes, int] = {}
        return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in flat], int)

    @property
    def patterns(self) -> int:
        """Distinct patterns."""
        return int(self.pattern.max()) + 1 if len(self) else 0

    def rows(self, index: slice | np.ndarray) -> "Measurements":
        """Some of the probes."""
        columns = {name: getattr(self, name) for name in _COLUMNS}
        chosen = {name: values[index] for name, values in columns.items() if values is not None}
        at = {axis: values[index] for axis, values in self.at.items()}
        return replace(self, codes=take(self.codes, index), at=at, **chosen)

    def heard(self) -> "Measurements":
        """The probes that are not `missing`."""
        if self.missing is None:
            return self
        return replace(self.rows(~self.missing) if self.missing.any() else self, missing=None)

    def tone(self, index: int) -> "Measurements":
        """One tone of every probe."""
        layout = self.layout.model_copy(update={"tones_hz": (self.layout.tones_hz[index],)})
        return replace(self, layout=layout, response=self.response[:, index : index + 1])

    def description(self) -> dict[str, Any]:
        """Everything but the arrays, as JSON values."""
        return {
            "layout": self.layout.model_dump(mode="json"),
            "phase": self.phase,
            "noise_power": self.noise_power,
            "provenance": self.provenance,
        }

    @classmethod
    def described(cls, description: dict[str, Any], **arrays: Any) -> "Measurements":
        """The inverse of `description`."""
        layout, noise = Layout.model_validate(description["layout"]), description["noise_power"]
        return cls(
            layout,
            phase=description["phase"],
            noise_power=None if noise is None else tuple(noise),
            provenance=description["provenance"],
            **arrays,
        )

    def save(self, path: Path) -> None:
        """Write a new HDF5 file."""
        image = io.BytesIO()  # so that a crash or a full disk leaves no half-written file
        with h5py.File(image, "w") as file:
            file.attrs.update(header("measurements"), description=json.dumps(self.description()))
            for name, codes in self.codes.items():
                file[f"codes/{name}"] = codes
            for axis, positions in self.at.items():
                file[f"at/{axis}"] = positions
            for name in _COLUMNS:
                if (values := getattr(self, name)) is not None:
                    file[name] = values
        write_new(Path(path), image.getvalue())

    @classmethod
    def load(cls, path: Path, keep_missing: bool = False) -> "Measurements":
        """Read a file that `save` wrote. Its `missing` probes are left out, unless asked for."""
        try:
            with h5py.File(path, "r") as file:
                check_header(file.attrs, "measurements", path)
                codes = {name: data[()] for name, data in file["codes"].items()}
                columns = {name: file[name][()] for name in _COLUMNS if name in file}
                columns["at"] = {axis: data[()] for axis, data in file.get("at", {}).items()}
                found = cls.described(json.loads(file.attrs["description"]), codes=codes, **columns)
        except (OSError, KeyError) as error:
            raise InputError(f"{path}: cannot read the measurements ({error})") from error
        if keep_missing:
            return found
        if left_out := len(found) - len(heard := found.heard()):
            log.info("%s: %d probes were too faint to read, and are left out", path, left_out)
        return heard
