"""Signal, noise and headroom under random patterns, and whether every antenna takes part."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from hil.bench import Bench
from hil.common.geometry import Side
from hil.doctor.findings import Finding, ratio_db
from hil.doctor.meter import Meter, power
from hil.drivers.specs import antennas_by_channel
from hil.link.frame import LEVEL
from hil.link.reading import FrameError
from hil.link.session import Instrument

_PATTERNS = 32
_MARGIN_DB = 7.0  # over link.min_snr_db; with less, a fifth of random patterns fall below that
_GOOD_SNR_DB = 20.0
_PEAK = 3.2 * LEVEL / math.sqrt(2)  # of the noise-like preamble's I or Q, through a gain of 1
_GOOD_HEADROOM_DB = 6.0
_DEAD_DB = -25.0
_AXES: dict[Side, int] = {"rx": 2, "tx": 3}


def no_signal(bench: Bench, instrument: Instrument, error: FrameError) -> Finding:
    """The finding when the link cannot lock on."""
    advice = str(error)
    if error.fault == "lost" and bench.file.antennas.reference_channel:
        advice += ". The link listens for it on the reference channel, so check that cable first"
    elif error.fault == "lost" and bench.transmitter is not bench.receiver:
        advice += (
            ". Two radios may also be more than a tenth of the sample rate apart in frequency: "
            "raise sample_rate_hz, or share a clock"
        )
    finding = Finding("signal", instrument, "the link cannot lock on", {"fault": error.fault})
    return finding.judged(advice, failed=True)


def levels(meter: Meter, moving: bool) -> Iterator[Finding]:
    """The checks on one set of random patterns. `moving`: whether the surfaces change anything."""
    if meter.instrument == "meter" and not meter.bench.switches:
        return
    pairs = []
    for _ in range(_PATTERNS):
        meter.bench.write(meter.pattern())
        pairs.append((meter.read(), meter.read()))
    responses, again = np.stack(pairs, axis=1)  # [n, tones, rx, tx]
    scatter = power(responses - again) / 2
    if meter.instrument != "meter":  # which cannot tell noise from signal in one reading
        yield _snr(meter, responses, scatter)
    if meter.radio:
        yield from _headroom(meter, responses, moving)
    if moving and responses[0, 0].size > 1:
        yield _antennas(meter, responses)
    for name in meter.bench.switches:
        yield _switch(meter, name, responses, again)


def _snr(meter: Meter, responses: np.ndarray, scatter: float) -> Finding:
    noise = float(np.mean(meter.noise_powers)) if meter.radio else scatter
    snr_db = ratio_db(power(responses), noise)
    remedy = "raise tx_gain_db" if meter.radio else "raise power_dbm or lower if_bandwidth_hz"
    advice = (
        f"too little signal arrives: check the cables and the antennas' aim, and {remedy} "
        f"to gain {max(1, math.ceil(_GOOD_SNR_DB - snr_db))} dB"
    )
    result = f"{snr_db:.1f} dB in one {'symbol' if meter.radio else 'sweep'}"
    return Finding("SNR", meter.instrument, result, {"snr_db": snr_db}).judged(
        advice,
        failed=snr_db < meter.bench.link.min_snr_db + _MARGIN_DB,
        warning=snr_db < _GOOD_SNR_DB,
    )


def _headroom(meter: Meter, responses: np.ndarray, moving: bool) -> Iterator[Finding]:
    bench = meter.bench
    one_at_a_time = any(switch.spec.side == "tx" for switch in bench.switches.values())

    def peak(sizes: np.ndarray) -> float:
        by_pair = np.mean(sizes**2, axis=-3)
        return _PEAK * float((by_pair if one_at_a_time else by_pair.mean(-1)).max()) ** 0.5

    def lower(headroom_db: float) -> str:
        return f"lower rx_gain_db by {max(1, math.ceil(_GOOD_HEADROOM_DB - headroom_db))} dB"

    # A clipped frame is sent again lower, so only its response tells how far over it was.
    highest = max(meter.peak, peak(np.abs(responses)))
    headroom_db, clipped = ratio_db(1, highest**2), meter.counts["clipped"]
    result = f"{headroom_db:.1f} dB under random patterns" + f"; {clipped} clipped" * bool(clipped)
    finding = Finding("headroom", "radio", result, {"headroom_db": headroom_db})
    yield finding.judged(
        f"the receiver's converter is at or near its rail: {lower(min(headroom_db, 6.0))}",
        failed=clipped > 0,
        warning=headroom_db < _GOOD_HEADROOM_DB / 2,
    )
    if not moving:
        return
    # Cells that add in power at random add in amplitude when focused, less the quantiser's loss.
    specs = bench.layout.surfaces.values()
    gain = math.sqrt(sum(spec.layer_controls * np.sinc(1 / spec.levels) ** 2 for spec in specs))
    static = responses.mean(0) * meter.coherent
    varying = np.sqrt(np.mean(np.abs(responses - static) ** 2, axis=0))
    focused_db = ratio_db(1, peak(np.abs(static) + gain * varying) ** 2)
    result = f"about {focused_db:.0f} dB under a focused pattern"
    yield Finding("focused headroom", "radio", result, {"headroom_db": focused_db}).judged(
        "trained patterns may clip, and each such frame is sent again at lower power: "
        + lower(focused_db),
        warning=focused_db < 0,
    )


def _antennas(meter: Meter, responses: np.ndarray) -> Finding:
    """Each antenna's share of what the surfaces change, which leakage cannot fake."""
    varying = np.moveaxis(responses - responses.mean(0), (2, 3), (0, 1))
    by_pair = np.mean(np.abs(varying) ** 2, axis=(2, 3))
    shares_db = {
        f"{side} {index}": ratio_db(share, shares.max())
        for side, shares in (("tx", by_pair.mean(0)), ("rx", by_pair.mean(1)))
        for index, share in enumerate(shares)
    }
    dead = [antenna for antenna, share_db in shares_db.items() if share_db < _DEAD_DB]
    weakest = min(shares_db, key=shares_db.__getitem__)
    result = f"the weakest, {weakest}, is {-shares_db[weakest]:.1f} dB below the strongest"
    return Finding("antennas", meter.instrument, result, {"shares_db": shares_db}).judged(
        f"almost nothing from the surface passes {', '.join(dead)} (counted from 0): check the "
        "cable, the connector and the antenna's aim and polarisation",
        failed=bool(dead),
    )


def _switch(meter: Meter, name: str, responses: np.ndarray, again: np.ndarray) -> Finding:
    """Two positions that differ no more than two readings of one reach the same antenna."""
    bench, spec = meter.bench, meter.bench.switches[name].spec
    specs = [s.spec for s in bench.switches.values() if s.spec.side == spec.side]
    channels = getattr(bench.layout, spec.side) - sum(s.ports - 1 for s in specs)
    fan = antennas_by_channel(spec.side, channels, specs)[spec.channel]
    first, second = (np.moveaxis(r, _AXES[spec.side], 0)[list(fan)] for r in (responses, again))
    same = [
        f"{one} and {other}"
        for one, other in itertools.combinations(range(spec.ports), 2)
        if power(first[one] - first[other]) < 4 * power((first - second)[[one, other]])
    ]
    result = f"ports {same[0]} give one channel" if same else f"{spec.ports} different channels"
    return Finding("switch", meter.about(name), result).judged(
        "the switch acknowledges but does not move, or those ports have no antennas: check its "
        "supply and cables, and its select and port_names keys",
        failed=bool(same),
    )
