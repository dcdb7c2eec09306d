"""The paper's channel in one call, for a layer outside any experiment."""

import math

from hil.calibration.fading import FadingSettings
from hil.channels.models import FadingChannel
from hil.common.errors import InputError
from hil.common.settings import parse

_HALF_WAVE_M = 0.0258


def ricean_channel(
    rx: int = 1,
    *,
    tx: int = 9,
    cells: int = 100,
    surfaces: int = 1,
    p_max_db: float = 10.0,
    ricean_k_db: float = 3.0,
    bits: int = 8,
    seed: int = 0,
    device: str = "cpu",
) -> FadingChannel:
    """The AirCNN paper's channel: one fixed Ricean fade, with unit-power links and unit noise.

    The two arrays stand 50 m from the surfaces, so each line of sight has rank one.

    Args:
        rx: Receive antennas.
        tx: Transmit antennas.
        cells: Cells over all the surfaces.
        surfaces: The number of surfaces.
        p_max_db: The transmit power over the noise.
        ricean_k_db: The line of sight over the scatter.
        bits: Of each cell.
        seed: Fixes the fade.
        device: Where torch computes.

    Returns:
        A `Channel` for `OtaConv2d`.

    Raises:
        InputError: A number is out of range.
    """
    if not 1 <= surfaces <= min(cells, 64) or cells % surfaces:
        raise InputError(f"{cells} cells do not divide among {surfaces} surfaces (at most 64)")
    each = cells // surfaces
    rows = max(n for n in range(1, math.isqrt(each) + 1) if each % n == 0)
    shape = {"rows": rows, "cols": each // rows, "bits": bits}
    places_m = [15.0 * ((n + 1) // 2) * (1 if n % 2 else -1) for n in range(surfaces)]
    table = {
        "frequency_hz": 5.8e9,
        "snr_db": p_max_db,
        "normalise": False,
        "ricean_k_db": ricean_k_db,
        "fresh": False,
        "antennas": {
            name: {"centre_m": [40, y_m, 0], "count": count, "step_m": [0, _HALF_WAVE_M, 0]}
            for name, y_m, count in (("tx_m", -30, tx), ("rx_m", 30, rx))
        },
        "surfaces": {
            f"ris{n + 1 if n else ''}": shape | {"position_m": [0, y_m, 0]}
            for n, y_m in enumerate(places_m)
        },
    }
    settings = parse(FadingSettings, table, "ricean_channel")
    return FadingChannel(settings, settings.layout(), seed, "layer", device)
