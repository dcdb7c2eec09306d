"""The carrier: its offset, whether its phase can be trusted, and whether frames arrive whole."""

from collections.abc import Iterator

import numpy as np

from hil.doctor.findings import Finding, ratio_db
from hil.doctor.meter import Meter, power
from hil.link.radio import NO_PHASE, RadioLink
from hil.link.reading import FrameError

_READINGS, _PAUSE_S, _READING_S = 40, 0.025, 8.0
_LAG = 2  # readings, which sets the phase against references about a tenth of a second apart
_UNSTABLE_DEG, _RESTLESS_DEG = 10.0, 3.0
_FAR_OFFSET = 0.05  # of the sample rate: half of what the link searches
_MANY_FAULTS, _SOME_FAULTS = 0.2, 0.05
_BURST_ERROR_DB = -15.0


def coherence(meter: Meter) -> Iterator[Finding]:
    """The checks that hold the surfaces still."""
    if meter.radio:
        yield from _carrier(meter, meter.radio)
    bench, before = meter.bench, meter.counts
    bench.write(meter.reference)
    times_s: list[float] = []
    responses = []
    started_s = bench.clock.now_s()
    for _ in range(_READINGS):
        if (response := meter.read(_PAUSE_S)).any():
            times_s.append(bench.clock.now_s() - started_s)
            responses.append(response.ravel())
        if len(responses) > 4 * _LAG and times_s[-1] > _READING_S:
            break
    if meter.radio:
        yield _frames(meter.counts - before)
    if meter.coherent and len(responses) > 2 * _LAG:
        yield _stability(meter, np.array(times_s), np.array(responses))
    if meter.coherent and meter.radio:
        yield _burst(meter)


def _carrier(meter: Meter, radio: RadioLink) -> Iterator[Finding]:
    bench, offset_hz = meter.bench, radio.offset_hz
    result = f"{offset_hz:,.1f} Hz ({offset_hz / bench.layout.frequency_hz * 1e6:.3f} ppm)"
    yield Finding("carrier offset", "radio", result, {"offset_hz": offset_hz}).judged(
        "the oscillators are far apart, and beyond a tenth of the sample rate no frame is found: "
        "share a clock, trim one radio's xo_correction, or raise sample_rate_hz",
        warning=abs(offset_hz) > _FAR_OFFSET * bench.grid.sample_rate_hz,
    )
    finding = Finding("coherence", "radio", radio.coherence, {"coherence": radio.coherence})
    yield finding.judged(
        "one device should hold its own phase, and this one does not. The host may time its "
        "captures badly: stop other programs, and use a direct USB port. Otherwise check the "
        "radio's clock and supply, and that nothing moves in the room",
        failed=not meter.coherent and bench.transmitter is bench.receiver,
    ).judged(NO_PHASE, warning=not meter.coherent)


def _stability(meter: Meter, times_s: np.ndarray, responses: np.ndarray) -> Finding:
    """The phase that is left once references on either side have taken the drift out."""
    turn_deg = np.rad2deg(np.unwrap(np.angle(responses @ responses[0].conj())))
    early, middle, late = slice(-2 * _LAG), slice(_LAG, -_LAG), slice(2 * _LAG, None)
    share = (times_s[middle] - times_s[early]) / (times_s[late] - times_s[early])
    between_deg = turn_deg[early] + share * (turn_deg[late] - turn_deg[early])
    jitter_deg = power(turn_deg[middle] - between_deg) ** 0.5
    drift_deg_s = float(np.polyfit(times_s, turn_deg, 1)[0])
    return Finding(
        "phase stability",
        meter.instrument,
        f"{jitter_deg:.1f} degrees rms between references, drifting {drift_deg_s:.1f} a second",
        {"jitter_deg": jitter_deg, "drift_deg_per_s": drift_deg_s},
    ).judged(
        "the phase wanders faster than reference probes can follow: let the instruments warm up, "
        "fix the cables and antennas in place, keep people away, or add a reference channel",
        failed=jitter_deg > _UNSTABLE_DEG,
        warning=jitter_deg > _RESTLESS_DEG,
    )


def _frames(counts: dict[str, int]) -> Finding:
    captures = counts.pop("captures") - counts.pop("stalled", 0)  # those were the host's fault
    counts.pop("clipped", None)  # a matter for the headroom
    result = f"{captures - sum(counts.values())} of {captures} whole"
    result += "".join(f", {number} {fault}" for fault, number in counts.items())
    share = sum(counts.values()) / captures
    advice = (
        str(FrameError("overflow"))
        if "overflow" in counts
        else "frames fail although the surface holds still. Another transmitter, such as Wi-Fi, "
        "may share the band: change bench.frequency_hz. Otherwise look for a loose cable"
    )
    return Finding("frames", "radio", result, {"failed_share": share}).judged(
        advice, failed=share > _MANY_FAULTS, warning=share > _SOME_FAULTS
    )


def _burst(meter: Meter) -> Finding:
    """The longest frame that inference sends, against what its own pilots predict."""
    layout, uses = meter.bench.layout, meter.bench.link.burst_symbols
    sent = 1j ** meter.rng.integers(4, size=(uses, layout.tones, layout.tx)) / layout.tx**0.5
    advice = (
        "the phase or the gain moves within a long frame, or an amplifier distorts it: lower "
        "link.burst_symbols or tx_gain_db"
    )
    try:
        reading = meter.path.exchange(sent)
    except FrameError as error:
        finding = Finding("burst", "radio", f"{uses} symbols do not arrive")
        return finding.judged(advice if error.fault == "broken" else str(error), failed=True)
    expected = np.einsum("trx,utx->utr", reading.response, sent)
    error_power = power(reading.symbols - expected)
    error_db = ratio_db(error_power, power(expected))
    noise_power = float(np.mean(meter.noise_powers))  # distortion would inflate this frame's own
    result = f"{uses} symbols arrive with an error of {error_db:.1f} dB"
    return Finding("burst", "radio", result, {"error_db": error_db}).judged(
        advice, failed=error_db > _BURST_ERROR_DB and error_power > 4 * noise_power
    )
