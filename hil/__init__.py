"""The loop: bench, link, trainers, systems, run folders, reports and the command line."""

from typing import TYPE_CHECKING

from hil.common.lazy import exports

if TYPE_CHECKING:
    from hil.bench import Bench
    from hil.channels.bench import BenchChannel
    from hil.channels.models import TwinChannel
    from hil.layers.conv import OtaConv2d, ricean_channel
    from hil.layers.linear import OtaLinear
    from hil.loop.commands import infer, run, train
    from hil.loop.twin_commands import calibrate, fit, record_channels, verify
    from hil.planning.planner import plan
    from hil.planning.report import write_plan
    from hil.runs.folder import Run
    from hil.sounding.campaign import calibrate_bench
    from hil.sounding.probes import sound
    from hil.studies.folder import Study
    from hil.studies.sweep import sweep

__all__ = [
    "Bench",
    "BenchChannel",
    "OtaConv2d",
    "OtaLinear",
    "Run",
    "Study",
    "TwinChannel",
    "calibrate",
    "calibrate_bench",
    "fit",
    "infer",
    "plan",
    "record_channels",
    "ricean_channel",
    "run",
    "sound",
    "sweep",
    "train",
    "verify",
    "write_plan",
]
__getattr__ = exports(
    __name__,
    Bench="bench",
    BenchChannel="channels.bench",
    OtaLinear="layers.linear",
    Run="runs.folder",
    Study="studies.folder",
    TwinChannel="channels.models",
    calibrate_bench="sounding.campaign",
    plan="planning.planner",
    record_channels="loop.twin_commands",
    sound="sounding.probes",
    sweep="studies.sweep",
    write_plan="planning.report",
    **dict.fromkeys(("OtaConv2d", "ricean_channel"), "layers.conv"),
    **dict.fromkeys(("infer", "run", "train"), "loop.commands"),
    **dict.fromkeys(("calibrate", "fit", "verify"), "loop.twin_commands"),
)
