"""From what a file records, and the user's options, to `Measurements`."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hil.calibration.formats.options import FileOptions, Shape
from hil.calibration.measurements import Measurements, Phase
from hil.common.cells import MAX_BITS, read_cells
from hil.common.errors import InputError
from hil.common.geometry import MAX_PORTS, SurfaceSpec
from hil.common.layout import Layout
from hil.common.limits import MAX_TONES, require_within
from hil.common.patterns import bits_for
from hil.common.settings import naming, parse
from hil.common.units import SPEED_OF_LIGHT_M_S
from hil.drivers.specs import SurfaceSettings

SURFACE_NAME = "surface"
# A single layer's model depends on neither of these, but a layout must state them.
_ANY_FREQUENCY_HZ = 5e9
_ANY_SPACING_HZ = 1e3
_POWER_RANGE_DBM = (-250.0, 100.0)  # beyond it stand instruments' marks for "no reading"
_MAX_MAGNITUDE = 1e15  # its square must fit a float32


@dataclass(frozen=True)
class Account:
    """How a file was understood. Readers add to it, and the provenance keeps it."""

    columns: dict[str, str] = field(default_factory=dict)  # each one's meaning, by its heading
    rows: list[str] = field(default_factory=list)  # which were kept or left out
    assumed: dict[str, Any] = field(default_factory=dict)

    def include(self, other: "Account") -> None:
        self.columns.update(other.columns)
        self.rows.extend(other.rows)
        self.assumed.update(other.assumed)


@dataclass(frozen=True)
class Recording:
    """What one file holds."""

    path: Path
    codes: np.ndarray  # [n, layers, rows, cols], [n, cells] or [n, controls]
    response: np.ndarray  # [n, tones, rx, tx]
    place: Callable[[int], str]  # where a probe stands, for messages
    phase: Phase = "known"
    frequencies_hz: np.ndarray | None = None  # [tones]
    nominal: dict[str, Any] = field(default_factory=dict)  # by the names of `FileOptions`
    at: dict[str, np.ndarray] = field(default_factory=dict)  # [n], by axis
    account: Account = field(default_factory=Account)

    def rows(self, index: np.ndarray) -> "Recording":
        """The probes with these indices."""
        return replace(
            self,
            codes=self.codes[index],
            response=self.response[index],
            place=lambda probe: self.place(index[probe]),
            at={axis: values[index] for axis, values in self.at.items()},
        )


def stated_bits(options: FileOptions) -> int | None:
    """The bits a cell, if the options say so or imply it."""
    if options.bits is None and options.cell_table is not None:
        return min(bits_for(len(read_cells(Path(options.cell_table).expanduser()))), MAX_BITS)
    return options.bits


def amplitudes(power_dbm: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
    """Square-root milliwatts for powers `[n, ...]`."""
    low, high = _POWER_RANGE_DBM
    if (wrong := ~((power_dbm >= low) & (power_dbm <= high))).any():
        first = tuple(np.argwhere(wrong)[0])
        raise InputError(
            f"{place(first[0])}: {power_dbm[first]:g} is not a power from {low:g} to {high:g} dBm"
        )
    return 10 ** (power_dbm.astype(float) / 20)


def in_band(path: Path, frequencies_hz: np.ndarray, options: FileOptions) -> np.ndarray:
    """The indices of the tones that the options keep, lowest frequency first."""
    order = np.argsort(frequencies_hz)
    ordered = frequencies_hz[order]
    if not (np.isfinite(ordered).all() and ordered[0] >= 1e6 and np.diff(ordered).all()):
        raise InputError(f"{path}: the frequencies must be distinct, in Hz, and at least 1 MHz")
    centre_hz = options.frequency_hz or (ordered[0] + ordered[-1]) / 2
    if not 0.99 * ordered[0] <= centre_hz <= 1.01 * ordered[-1]:
        raise InputError(
            f"{path}: it was measured from {ordered[0]:g} to {ordered[-1]:g} Hz, "
            f"not at {centre_hz:g}"
        )
    if options.bandwidth_hz is not None:
        distance_hz = np.abs(ordered - centre_hz)
        within = distance_hz <= options.bandwidth_hz / 2 + 1e-3
        order = order[within] if within.any() else order[[distance_hz.argmin()]]
    require_within(path, "tones (keep fewer with --bandwidth-hz)", order.shape, MAX_TONES)
    return order


def assemble(recording: Recording, given: FileOptions) -> Measurements:
    """Check a recording and fill in what it leaves open. `provenance["assumed"]` lists that."""
    path, assumed = recording.path, dict(recording.account.assumed)
    stated = recording.nominal | given.model_dump(exclude_none=True)
    options = parse(FileOptions, stated, str(path))
    shape = _shape(recording, options, assumed)
    response, frequency_hz, tones_hz = _tones(recording, options, assumed)
    if shape[0] > 1:
        needed = {"frequency_hz": frequency_hz, "pitch_m": options.pitch_m, "gap_m": options.gap_m}
        if missing := [f"--{name.replace('_', '-')}" for name in needed if needed[name] is None]:
            raise InputError(
                f"{path}: a stack needs its nominal geometry; give {', '.join(missing)}"
            )
    else:
        given.refuse(["gap_m"], path, "the surface has one layer")
    if frequency_hz is None:
        frequency_hz = _ANY_FREQUENCY_HZ
        if options.pitch_m:
            frequency_hz = SPEED_OF_LIGHT_M_S / 2 / float(np.mean(options.pitch_m))
        assumed["frequency_hz"] = frequency_hz
    spec = _spec(recording, options, shape, frequency_hz, assumed)
    _, _, rx, tx = response.shape
    require_within(path, "ports on one side", [max(rx, tx)], MAX_PORTS)
    layout = Layout(
        frequency_hz=frequency_hz, tones_hz=tones_hz, rx=rx, tx=tx, surfaces={SURFACE_NAME: spec}
    )
    if recording.phase == "power" and options.phase not in (None, "power"):
        raise InputError(f"{path}: it holds power alone, so its phase cannot be {options.phase}")
    phase = options.phase or recording.phase
    provenance = asdict(recording.account) | {"assumed": assumed, "moving": options.moving}
    return Measurements(
        layout,
        {SURFACE_NAME: checked_codes(recording.codes, spec, recording.place)},
        np.abs(response) if phase == "power" else response,
        phase,
        provenance={key: value for key, value in provenance.items() if value},
        at=recording.at,
    )


def checked_codes(codes: np.ndarray, spec: SurfaceSpec, place: Callable[[int], str]) -> np.ndarray:
    """`codes` as `[n, layers, rows, cols]`, or an error with the place of a wrong one."""
    if codes[0].size < math.prod(spec.shape):
        codes = spec.to_cells(codes.reshape(len(codes), spec.control_count))
    codes = codes.reshape(len(codes), *spec.shape)
    wrong = ~((codes >= 0) & (codes < spec.levels))
    if codes.dtype.kind == "f":
        wrong |= codes != np.round(codes)
    if wrong.any():
        probe, *cell = (int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
        raise InputError(
            f"{place(probe)}: the code {codes[probe][tuple(cell)]:g} of the cell at [layer, row, "
            f"col] = {cell}, counted from 0, is not an integer from 0 to {spec.levels - 1}"
        )
    if spec.tied is not None and (broken := codes != spec.to_cells(spec.to_controls(codes))).any():
        probe = int(np.argwhere(broken)[0, 0])
        with naming(place(probe)):
            spec.checked(codes[probe])
    return codes


def _shape(recording: Recording, options: FileOptions, assumed: dict[str, Any]) -> Shape:
    path, held = recording.path, recording.codes.shape[1:]
    cells, text = math.prod(held), "x".join(map(str, held))
    if shape := options.shape:
        same = [n for n in shape if n > 1] == [n for n in held if n > 1]
        if not (same or (len(held) == 1 and cells in options.pattern_sizes)):
            raise InputError(f"{path}: a pattern has {text} cells, not {options.surface}")
        return shape
    if len(held) == 3:
        return held[0], held[1], held[2]
    side = math.isqrt(cells)
    if side**2 != cells or options.gap_m:
        raise InputError(
            f"{path}: a pattern seems to have {cells} cells; give their arrangement with "
            "--surface ROWSxCOLS, or LAYERSxROWSxCOLS"
        )
    assumed["surface"] = f"{side}x{side}"
    return 1, side, side


def _tones(
    recording: Recording, options: FileOptions, assumed: dict[str, Any]
) -> tuple[np.ndarray, float | None, tuple[float, ...]]:
    """The response on the tones that are kept, the carrier if known, and their offsets from it."""
    path, response, measured_hz = recording.path, recording.response, recording.frequencies_hz
    if (wrong := ~(np.abs(response) < _MAX_MAGNITUDE)).any():
        first = np.unravel_index(wrong.argmax(), wrong.shape)
        raise InputError(
            f"{recording.place(int(first[0]))}: the response {response[first]} is not a finite "
            f"number below {_MAX_MAGNITUDE:g}"
        )
    if measured_hz is None:
        tones = response.shape[1]
        require_within(path, "tones", [tones], MAX_TONES)
        if tones > 1:
            if options.bandwidth_hz is not None:
                raise InputError(f"{path}: --bandwidth-hz needs the frequency of each tone")
            assumed["tone_spacing_hz"] = _ANY_SPACING_HZ
        offsets_hz = (np.arange(tones) - (tones - 1) / 2) * _ANY_SPACING_HZ
        return response, options.frequency_hz, tuple(offsets_hz.tolist())
    kept = in_band(path, measured_hz, options)
    centre_hz = options.frequency_hz or float(measured_hz[kept[[0, -1]]].mean())
    return response[:, kept], centre_hz, tuple((measured_hz[kept] - centre_hz).tolist())


def _spec(
    recording: Recording,
    options: FileOptions,
    shape: Shape,
    frequency_hz: float,
    assumed: dict[str, Any],
) -> SurfaceSpec:
    keys = options.model_dump(include={"bits", "tied", "pitch_m", "gap_m"})
    keys |= dict(zip(("layers", "rows", "cols"), shape, strict=True))
    if options.cell_table is not None:
        keys["cell_table"] = str(Path(options.cell_table).expanduser())
        if (
            "frequency_hz" in assumed
            and read_cells(Path(keys["cell_table"])).frequencies_hz is not None
        ):
            raise InputError(f"{options.cell_table} states frequencies, so give --frequency-hz")
    elif options.bits is None:
        keys["bits"] = assumed["bits"] = _bits_in_use(recording)
    spec = parse(SurfaceSettings, keys, str(recording.path)).spec(frequency_hz, Path())
    if options.pitch_m is None:
        assumed["pitch_m"] = spec.pitch_m[0]
    return spec


def _bits_in_use(recording: Recording) -> int:
    """The fewest bits that hold the codes. What is no code at all is left to `checked_codes`."""
    seen = np.unique(recording.codes)
    used = [code for code in range(2**MAX_BITS) if code in seen] or [0]
    bits = bits_for(used[-1] + 1)
    if len(used) == len(seen):
        if used[0] > 0 and used[-1] == 2 ** (bits - 1) > 1:
            raise InputError(
                f"{recording.path}: the codes run from {used[0]} to {used[-1]}, but are counted "
                "from 0 here; subtract 1, or give --bits"
            )
        if bits > 1 and (_rare_top(recording.codes, bits) or (bits > 2 and len(used) == 2)):
            probe = int(np.argwhere(recording.codes == used[-1])[0, 0])
            raise InputError(
                f"{recording.place(probe)}: the code {used[-1]} would need {bits} bits a cell, "
                "which the other codes do not bear out; correct it, or give --bits"
            )
    return bits


def _rare_top(codes: np.ndarray, bits: int) -> bool:
    """Whether so few probes use the top bit that it looks like a slip."""
    using = (codes.reshape(len(codes), -1) >= 2 ** (bits - 1)).any(axis=1)
    return bool(using.mean() < 0.06)
