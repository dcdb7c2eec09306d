"""What a run reports of the layer: its schedule, the received SNR, and the kernel's error."""

from typing import Any

from torch import Tensor

from hil.channels.seam import Channel, Fades, Measures, capability
from hil.common.units import decibels
from hil.layers.conv import OtaConv2d, Schedule, forms
from hil.layers.conv.transceiver import power_of
from hil.report.exhibits import Findings

_COUNTS = {
    "tx": "transmit antennas",
    "rx": "receive antennas",
    "slots": "slots",
    "surface_states": "surface states",
    "carriers": "OFDM carriers",
    "precoders": "precoders",
    "combiners": "combiners",
}


def error_db(kernel: Tensor, wanted: Tensor) -> float:
    """The power of the difference, over that of `wanted`."""
    return decibels(float(power_of(kernel - wanted).sum() / power_of(wanted).sum()))


def measured(
    layer: OtaConv2d, channel: Channel, inputs: Tensor, trained: Tensor, imitation: Tensor
) -> Findings:
    """The layer on a bench or a fading model, for typical `inputs` and its `trained` kernel."""
    fading = capability(channel, Fades)
    schedule, ends = layer.schedule, layer.ends
    moments = forms.sampled_moments(inputs, layer.window, schedule)
    response = forms.response_of(channel, layer.surfaces(), schedule)
    figures = {"sent_power_db": decibels(float(ends.levels(moments)[1].mean()))}
    if capability(channel, Measures):
        figures["bench_kernel_error_db"] = error_db(layer.kernel(channel), trained)
    else:
        figures["noise_db"] = layer.noise_db(channel, inputs)
    if imitation.isfinite().all():
        names = ("imitation_kernel_error_db", "imitation_noise_db")
        figures |= dict(zip(names, imitation.tolist(), strict=True))
    counts, printed = layer.counts(channel), schedule.printed_counts()
    found: dict[str, Any] = {"layer": figures, "schedule": counts}
    # On a model the layer sends no symbols, so the loop cannot measure this as it does on a bench.
    if fading and fading.noise_power > 0:
        power = float(ends.received_power(response, moments))
        found["received_snr_db"] = decibels(power / fading.noise_power)
    tables: dict[str, list[tuple[str, ...]]] = {
        "The layer in the air": [
            (name.removesuffix("_db").replace("_", " "), f"{value:.1f} dB")
            for name, value in figures.items()
        ],
        f"Schedule of {schedule.scheme.title}": [
            ("for one batch", "here", "the paper's table"),
            *((words, f"{counts[key]:,}", f"{printed[key]:,}") for key, words in _COUNTS.items()),
        ],
    }
    return Findings(found, tables, notes=_notes(schedule))


def _notes(schedule: Schedule) -> list[str]:
    notes = []
    if schedule.shares_precoder:
        notes.append(
            "ConvSD MIMO takes a carrier for each input channel. The paper's one carrier could "
            "only filter one input that all channels share."
        )
    if schedule.parts > 1:
        notes.append(
            f"With {schedule.tx} transmit and {schedule.rx} receive antennas, the {schedule.taps} "
            f"taps of a patch go out in {schedule.parts} turns, which are added in software."
        )
    return notes
