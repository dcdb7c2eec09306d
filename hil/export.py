"""Handing data to other tools: measurements as Touchstone, and raw captures as SigMF."""

import itertools
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from hil.bench import Bench
from hil.calibration.formats import read_measurements
from hil.calibration.formats.exported import require_empty, write_touchstone
from hil.calibration.formats.iq import IqWriter
from hil.calibration.measurements import Measurements
from hil.common.errors import DeviceError, InputError
from hil.common.layout import Codes, CodesLike, count, take
from hil.common.patterns import format_pattern
from hil.common.progress import log, progress
from hil.drivers import registry
from hil.drivers.contracts import Capture, Radio
from hil.link import sync
from hil.link.frame import Frame

FRAME_NAME = "transmitted"
_RADIO_KEYS = {"tx", "rx", "tx_gain_db", "rx_gain_db"}


def export_touchstone(source: Measurements | str | Path, folder: str | Path) -> Path:
    """Write measurements, or those in a run folder or file, as Touchstone. Returns the index."""
    measurements = source if isinstance(source, Measurements) else read_measurements(source)
    return write_touchstone(measurements, Path(folder))


def export_captures(bench: Bench, codes: CodesLike, folder: str | Path) -> list[Path]:
    """Record the sounding frame on an open bench under each of `codes` `[n, layers, rows, cols]`.

    A new `folder` gets one SigMF recording for each pattern and switch position, and one of the
    frame itself. Returns the captures' metadata files. The transmitter ends muted.
    """
    transmitter, receiver = bench.transmitter, bench.receiver
    if transmitter is None or receiver is None:
        raise InputError(f"{bench.name} has no radios, so it gives no IQ samples")
    batch = bench.layout.checked(codes, batch=True)
    if not count(batch):
        raise InputError("there are no patterns to capture")
    writer = IqWriter(Path(folder), bench.layout.frequency_hz, bench.grid.sample_rate_hz)
    bench.write(take(batch, 0))  # a closed bench fails here, before the folder is made
    require_empty(Path(folder))
    no_payload = np.zeros((0, bench.grid.tones, transmitter.spec.tx))
    frame = Frame(bench.grid, no_payload, bench.link.pilot_symbols, number=1)
    shared, origin = _bench_facts(bench), f"{bench.provenance['kind']}: {bench.name}"
    writer.write(FRAME_NAME, frame.samples, "The frame that the transmitter repeats", shared)
    positions = list(itertools.product(*(range(s.spec.ports) for s in bench.switches.values())))
    written: list[Path] = []
    clipped, start_s = 0, bench.clock.now_s()
    try:
        with progress(f"Capturing {count(batch)} patterns", count(batch) * len(positions)) as tick:
            for probe, ports in itertools.product(range(count(batch)), positions):
                pattern = take(batch, probe)
                for switch, port in zip(bench.switches.values(), ports, strict=True):
                    switch.select(port)
                if not written:
                    transmitter.transmit(frame.samples)
                capture, time_s = _capture(bench, receiver, pattern, sync.capture_samples(frame))
                facts = {
                    "probe": probe,
                    "patterns": {
                        name: format_pattern(pattern[name], spec.levels)
                        for name, spec in bench.layout.surfaces.items()
                    },
                    "switch_ports": dict(zip(bench.switches, ports, strict=True)),
                    "time_s": time_s - start_s,
                    "clipped": capture.clipped,
                }
                utc = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
                name = f"capture-{len(written):06d}"
                written.append(writer.write(name, capture.samples, origin, facts | shared, utc))
                clipped += capture.clipped
                tick()
    finally:
        bench.mute()
    if clipped:
        log.warning("%d of %d captures are clipped; lower the gains", clipped, len(written))
    return written


def _capture(bench: Bench, receiver: Radio, codes: Codes, samples: int) -> tuple[Capture, float]:
    """Contiguous samples, taken while the boards held `codes`, and their time on the bench."""
    for _ in range(bench.link.retries + 1):
        bench.write(codes)
        before_s = bench.clock.now_s()
        capture = receiver.capture(samples)
        if (held := bench.check()) and not capture.overflow:
            return capture, before_s if capture.time_s is None else capture.time_s
    if not held:
        raise DeviceError(f"{', '.join(bench.surfaces)}: a board keeps losing its pattern")
    raise DeviceError(f"{bench.name}: the receiver keeps dropping samples; lower sample_rate_hz")


def _bench_facts(bench: Bench) -> dict[str, Any]:
    radios = {}
    for name, table in bench.file.radios.items():
        # Through the driver's settings, so that a gain left at its default is recorded too.
        _, settings = registry.resolve("radio", table, bench.name, f"radios.{name}")
        radios[name] = settings.model_dump(mode="json", include=_RADIO_KEYS)
    return {
        "provenance": bench.provenance,
        "radios": radios,
        "reference_channel": bench.file.antennas.reference_channel,
        "tones_hz": list(bench.layout.tones_hz),
        "surfaces": {
            name: {"shape": list(spec.shape), "levels": spec.levels, "tied": spec.tied}
            for name, spec in bench.layout.surfaces.items()
        },
    }
