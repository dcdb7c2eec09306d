"""The bench-file keys of a USRP."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from hil.common.errors import InputError
from hil.common.settings import Settings
from hil.drivers.radios.keys import require_a_use
from hil.drivers.retries import RETRIES, Retries

_USB_TYPES = ("b200", "b100")
_EXAMPLES = '"type=b200,serial=31ABCDE" or "addr=192.168.10.2"'


def parsed_args(args: str) -> dict[str, str]:
    """The pairs of UHD's device arguments, such as `"type=b200,serial=31ABCDE"`."""
    pairs = [part.partition("=") for part in args.split(",") if part.strip()]
    parsed = {key.strip().lower(): value.strip() for key, _, value in pairs}
    if len(parsed) < len(pairs):
        raise InputError(f"gives a key twice: {args!r}")
    return parsed | ({"type": parsed["type"].lower()} if "type" in parsed else {})


class UsrpSettings(Settings):
    """The keys of a USRP. One that only sends has `rx` 0, and one that only listens `tx` 0."""

    args: str
    tx: int = Field(1, ge=0, le=8)
    rx: int = Field(1, ge=0, le=8)
    first_channel: int = Field(0, ge=0, le=7)
    sample_rate_hz: float = Field(4e6, ge=200e3, le=250e6)
    tx_gain_db: float | None = None  # from full power downwards, as on every other radio
    rx_gain_db: float = Field(30, ge=-100, le=120)
    tx_antenna: str | None = None
    rx_antenna: str | None = None
    clock_source: Literal["internal", "external", "gpsdo"] | None = None
    timeout_s: float = Field(5.0, ge=0.1, le=600)
    retries: Retries = RETRIES

    @field_validator("args")
    @classmethod
    def _names_one_device(cls, args: str) -> str:
        # With less than this, UHD broadcasts on every network and takes the first USRP found.
        pairs = parsed_args(args)
        kind = pairs.get("type")
        if any(key[-1:].isdigit() for key in pairs):
            raise InputError("must name one device; give a second USRP a table of its own")
        if "serial" in pairs and not (kind in _USB_TYPES or pairs.keys() & {"addr", "resource"}):
            raise InputError(
                "needs more than a serial number, or UHD would search the network: add type=b200 "
                "for a USRP on USB, or the addr of one on a network"
            )
        address = pairs.get("addr", "")
        named = (
            (re.fullmatch(r"\w[\w.-]*", address) and not address.endswith(".255"))
            or (kind in _USB_TYPES and pairs.get("serial") and "addr" not in pairs)
            or (kind == "x300" and pairs.get("resource") and "addr" not in pairs)
        )
        if not named or kind == "sim" or not args.strip().isprintable():
            raise InputError(f"must name one device, like {_EXAMPLES}, not {args!r}")
        return ",".join(f"{key}={value}" for key, value in sorted(pairs.items()))

    @field_validator("tx_gain_db")
    @classmethod
    def _counts_down(cls, gain_db: float | None) -> float | None:
        if gain_db is not None and not gain_db <= 0:
            raise InputError(
                "counts down from full power, so it is at most 0. UHD counts upwards: its 60 dB "
                "on a B2xx, whose highest is 89.75, is -29.75 here"
            )
        return gain_db

    @model_validator(mode="after")
    def _has_a_use(self) -> Self:
        require_a_use(self.tx, self.rx, self.tx_gain_db)
        for side in ("tx", "rx"):
            if getattr(self, f"{side}_antenna") is not None and not getattr(self, side):
                raise InputError(f"{side}_antenna has no effect with {side} = 0")
        return self
