"""Which of a bench's instruments measures."""

from hil.bench import Bench
from hil.common.errors import InputError
from hil.link.session import Instrument


def instruments(bench: Bench) -> list[Instrument]:
    """Those that the bench has, a radio first. A bench of surfaces alone has none."""
    devices: dict[Instrument, object] = {
        "radio": bench.receiver,
        "analyzer": bench.analyzer,
        "meter": bench.meter,
    }
    return [instrument for instrument, device in devices.items() if device]


def require_instrument(bench: Bench) -> None:
    """Refuse a bench that cannot measure. It need not be open."""
    if not instruments(bench):
        raise InputError(
            f"{bench.name} has nothing to measure with; add a [meters.NAME], [radios.NAME] or "
            "[analyzers.NAME] table"
        )


def sounding_instrument(bench: Bench) -> Instrument:
    """What the bench file sounds with. It is an `InputError` if there is nothing."""
    require_instrument(bench)
    return bench.file.bench.sound_with or instruments(bench)[-1]
