"""What a user can say about a measurement file that the file does not say itself."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat, field_validator

from hil.calibration.measurements import Phase
from hil.common.cells import MAX_BITS
from hil.common.errors import InputError
from hil.common.settings import Settings

Shape = tuple[int, int, int]  # layers, rows, cols
PORT_OPTIONS = ("tx_ports", "rx_ports")
COLUMN_OPTIONS = ("pattern_column", "power_column", "re_column", "im_column", "file_column")


class FileOptions(Settings):
    """Every field is optional, and wins over a nominal value in the file."""

    surface: str | None = Field(None, description="ROWSxCOLS, or LAYERSxROWSxCOLS for a stack")
    bits: int | None = Field(None, ge=1, le=MAX_BITS, description="bits a cell")
    cell_table: str | None = Field(None, description="a CSV with each code's response")
    frequency_hz: float | None = Field(None, ge=1e6, le=1e13, description="the carrier")
    bandwidth_hz: float | None = Field(
        None, ge=0, description="of a sweep, keep this band about the carrier; 0 keeps one tone"
    )
    pitch_m: PositiveFloat | tuple[PositiveFloat, PositiveFloat] | None = Field(
        None, description="the distance between cells"
    )
    gap_m: PositiveFloat | None = Field(None, description="the distance between a stack's layers")
    phase: Phase | None = Field(None, description="how much of the recorded phase is true")
    pattern_column: str | None = Field(None, description="the column of patterns")
    power_column: str | None = Field(None, description="the column of powers in dBm")
    re_column: str | None = Field(None, description="the column of real parts")
    im_column: str | None = Field(None, description="the column of imaginary parts")
    file_column: str | None = Field(None, description="an index's column of Touchstone files")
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

    @field_validator("phase", mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        return re.sub("[-_]", " ", value.lower()) if isinstance(value, str) else value


def _integers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", text)]
