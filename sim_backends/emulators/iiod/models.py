"""The boards that can be emulated."""

from dataclasses import dataclass

_MAX_RATE_HZ = 61_440_000


@dataclass(frozen=True)
class Model:
    """A kind of board. It has one receive core, one transmit core and one DDS for each chip."""

    title: str
    chips: int
    channels_per_chip: int
    adc: str = "cf-ad9361-lpc"
    pluto: bool = False  # only its cores can divide the rate by 8, and its data port is CMOS

    @property
    def channels(self) -> int:
        return self.chips * self.channels_per_chip

    @property
    def max_rate_hz(self) -> int:
        """The channels of a CMOS port share its clock."""
        return _MAX_RATE_HZ // (self.channels if self.pluto else 1)

    def streams(self, mask: int) -> bool:
        """Whether the kernel takes this mask of lanes: one lane, or 1, 2 or 4 whole channels."""
        lanes = mask.bit_count()
        whole = (mask & 0x55) << 1 == mask & 0xAA
        return mask < 4**self.channels and (lanes == 1 or (whole and lanes in (2, 4, 8)))


MODELS = {
    "pluto": Model("PlutoSDR", 1, 1, pluto=True),
    "pluto-2r2t": Model("PlutoSDR", 1, 2, pluto=True),
    "ad9364": Model("AD9364 board", 1, 1),
    "ad9361": Model("AD9361 board", 1, 2),
    "fmcomms5": Model("FMCOMMS5", 2, 2, adc="cf-ad9361-A"),
}
