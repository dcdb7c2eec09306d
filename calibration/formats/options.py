"""What a user can say about a measurement file that the file does not say itself."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from hil.calibration.measurements import Phase
from hil.common.cells import MAX_BITS
from hil.common.errors import InputError, unknown
from hil.common.headings import unit_in
from hil.common.settings import Settings
from hil.common.ties import Ties, control_numbers

Shape = tuple[int, int, int]  # layers, rows, cols
PORT_OPTIONS = ("tx_ports", "rx_ports")
READING_OPTIONS = (
    *("pattern_column", "power_column", "power_unit"),
    *("phase_column", "re_column", "im_column"),
)
TABLE_OPTIONS = ("columns", "codebook", "file_column")
_POWER_UNITS = "dBm dBW dB dBFS dBmV dBuV W mW uW nW pW lin"


class FileOptions(Settings):
    """Every field is optional, and wins over a nominal value in the file."""

    surface: str | None = Field(None, description="ROWSxCOLS, or LAYERSxROWSxCOLS for a stack")
    bits: int | None = Field(None, ge=1, le=MAX_BITS, description="bits a cell")
    tied: Ties = Field(
        None, description="cells that share a control: columns, rows, or blocks such as 2x4"
    )
    cell_table: str | None = Field(None, description="a CSV with each code's response")
    frequency_hz: float | None = Field(None, ge=1e6, le=1e13, description="the carrier")
    bandwidth_hz: float | None = Field(
        None, ge=0, description="of a sweep, keep this band about the carrier; 0 keeps one tone"
    )
    pitch_m: PositiveFloat | tuple[PositiveFloat, PositiveFloat] | None = Field(
        None, description="the distance between cells, or ROWS,COLUMNS if the two differ"
    )
    gap_m: PositiveFloat | None = Field(None, description="the distance between a stack's layers")
    phase: Phase | None = Field(None, description="how much of the recorded phase is true")
    columns: tuple[str, ...] | None = Field(
        None, description="the headings of a file that has none, such as power_dbm,pattern"
    )
    codebook: str | None = Field(None, description="the file that lists numbered patterns")
    where: tuple[str, ...] | None = Field(None, description="keep the rows with COLUMN=VALUE")
    ignore: tuple[str, ...] | None = Field(
        None, description="columns that vary but do not change the channel"
    )
    moving: Literal["surface", "receiver", "transmitter"] | None = Field(
        None, description="what the angles are of: surface, receiver or transmitter"
    )
    pattern_column: str | None = Field(None, description="the column of patterns")
    power_column: str | None = Field(None, description="the column of powers")
    power_unit: str | None = Field(None, description="its unit, such as dBm, dBW or mW")
    phase_column: str | None = Field(None, description="the column of phases")
    re_column: str | None = Field(None, description="the column of real parts")
    im_column: str | None = Field(None, description="the column of imaginary parts")
    file_column: str | None = Field(None, description="an index's column of sweep files")
    tx_ports: str | None = Field(None, description="Touchstone ports that drive, such as 1,2")
    rx_ports: str | None = Field(None, description="Touchstone ports that receive, such as 3,4")

    @property
    def shape(self) -> Shape | None:
        """The surface's `(layers, rows, cols)`."""
        if self.surface is None:
            return None
        layers, rows, cols = [1, *_integers(self.surface)][-3:]
        return layers, rows, cols

    @property
    def pattern_sizes(self) -> list[int]:
        """How many codes a pattern of the `surface` may hold: its cells, or its controls."""
        if self.shape is None:
            return []
        if self.tied is None:
            return [math.prod(self.shape)]
        return [math.prod(self.shape), len(control_numbers(self.tied, self.shape)[1])]

    @property
    def ports(self) -> tuple[list[int], list[int]]:
        """The receiving and the driving Touchstone ports, counted from 1. The default is S21."""
        return _integers(self.rx_ports or "2"), _integers(self.tx_ports or "1")

    def refuse(self, names: Iterable[str], path: Path, reason: str) -> None:
        """Raise if any of these options is given, since it cannot act on the file at `path`."""
        if given := [name for name in names if getattr(self, name) is not None]:
            option = given[0].replace("_", "-")
            raise InputError(f"{path}: --{option} would have no effect: {reason}")

    @field_validator("surface")
    @classmethod
    def _is_a_shape(cls, text: str | None) -> str | None:
        side = r"\s*[1-9][0-9]{0,3}\s*"
        if text is not None and not re.fullmatch(rf"{side}([xX*\u00d7]{side}){{1,2}}", text):
            raise InputError(f"give ROWSxCOLS or LAYERSxROWSxCOLS, such as 16x16, not {text!r}")
        return text

    @field_validator("tied", mode="before")
    @classmethod
    def _block_as_typed(cls, value: Any) -> Any:
        is_block = isinstance(value, str) and re.fullmatch(r"\[?\d{1,4} *[xX,] *\d{1,4}\]?", value)
        return _integers(value) if is_block else value

    @field_validator("tx_ports", "rx_ports", mode="before")
    @classmethod
    def _are_ports(cls, value: Any) -> str | None:
        if value is None:
            return None
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        if not re.fullmatch(r"\s*[1-9][0-9]{0,2}([,\s]+[1-9][0-9]{0,2})*\s*", text):
            raise InputError(f"give port numbers from 1, such as 1,2, not {text!r}")
        if len(set(ports := _integers(text))) < len(ports):
            raise InputError(f"{text!r} names a port twice")
        return text

    @field_validator("cell_table", "codebook", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value

    @field_validator("pitch_m", mode="before")
    @classmethod
    def _one_or_two(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        try:
            numbers = [float(text) for text in re.split("[,x]", value)]
        except ValueError:
            numbers = []
        if len(numbers) not in (1, 2) or min(numbers) <= 0:
            raise InputError(f"give metres, such as 0.02, or 0.013,0.02, not {value!r}")
        return numbers[0] if len(numbers) == 1 else tuple(numbers)

    @field_validator("columns", "ignore", mode="before")
    @classmethod
    def _are_names(cls, value: Any) -> Any:
        names = re.split("[,;]", value) if isinstance(value, str) else value
        return [str(name).strip() for name in names] or None if names is not None else None

    @field_validator("where", mode="before")
    @classmethod
    def _are_conditions(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            value = [f"{column}={wanted}" for column, wanted in value.items()]
        conditions = [value] if isinstance(value, str) else value
        for text in conditions or ():
            if not re.fullmatch(r"[^=]*[^=\s][^=]*=.*\S.*", str(text)):
                raise InputError(f"give COLUMN=VALUE, such as angle_deg=30, not {text!r}")
        return conditions or None

    @field_validator("power_unit")
    @classmethod
    def _is_a_power_unit(cls, text: str | None) -> str | None:
        if text is not None and unit_in(text) not in _POWER_UNITS.lower().split():
            raise unknown("unit", text, _POWER_UNITS.split())
        return text and unit_in(text)

    @field_validator("phase", "moving", mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        return re.sub("[-_]", " ", value.lower()) if isinstance(value, str) else value


def _integers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", text)]
