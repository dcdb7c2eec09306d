"""A bench file's `[link]` table."""

from pydantic import Field

from hil.common.settings import Settings


class LinkTable(Settings):
    """The frames that the radios exchange."""

    tones: int = Field(4, ge=1, le=256)
    pilot_symbols: int = Field(8, ge=2, le=1024)  # at each end of a frame
    burst_symbols: int = Field(512, ge=1, le=8192)
    retries: int = Field(3, ge=0, le=20)
    min_snr_db: float = Field(3.0, ge=-100, le=100)
    # Spreads the tones where no radio's sample rate does.
    bandwidth_hz: float = Field(4e6, ge=1, le=1e12)
