"""The bench-file keys of the Analog Devices radios."""

import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from hil.common.errors import InputError
from hil.common.settings import Settings
from hil.drivers.radios.chips import MIN_TX_GAIN_DB
from hil.drivers.retries import RETRIES, Retries


def require_a_use(tx: int, rx: int, tx_gain_db: float | None) -> None:
    """Refuse a radio with no channel, and a transmitter whose power nobody chose."""
    if tx and tx_gain_db is None:
        raise InputError("tx_gain_db is required, unless tx = 0: it has no default")
    if not (tx or rx):
        raise InputError("tx and rx cannot both be 0")


class PlutoSettings(Settings):
    """The keys of a radio. One that only sends has `rx` 0, and one that only listens `tx` 0."""

    uri: str
    tx: int = Field(1, ge=0, le=1)
    rx: int = Field(1, ge=0, le=1)
    sample_rate_hz: float = Field(4e6, ge=521e3, le=61.44e6)
    tx_gain_db: float | None = Field(None, ge=MIN_TX_GAIN_DB, le=0)
    calibrate_tx: bool = True  # false spares an amplifier the calibration's tone
    rx_gain_db: int = Field(30, ge=-10, le=73)
    timeout_s: float = Field(5.0, ge=0.1, le=600)
    retries: Retries = RETRIES

    @field_validator("uri")
    @classmethod
    def _names_one_device(cls, uri: str) -> str:
        # With less than this, libiio would search and take the first radio that it finds.
        parts = re.fullmatch(r"(?ai)(ip|usb|serial):([^\W_][!-~]*|[\[/][!-~]+)|local:", uri.strip())
        if not parts:
            raise InputError(f'must name one device, like "ip:192.168.2.1", not {uri!r}')
        return f"{(parts[1] or 'local').lower()}:{parts[2] or ''}"

    @model_validator(mode="after")
    def _has_a_use(self) -> Self:
        require_a_use(self.tx, self.rx, self.tx_gain_db)
        return self


class Ad9361Settings(PlutoSettings):
    tx: int = Field(2, ge=0, le=2)
    rx: int = Field(2, ge=0, le=2)


class Fmcomms5Settings(PlutoSettings):
    tx: int = Field(4, ge=0, le=4)
    rx: int = Field(4, ge=0, le=4)
