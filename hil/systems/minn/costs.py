"""What a transmitter spends on each sample: operations, time and energy."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from hil.systems.minn.edge import EdgeSystem

POWERCAP = Path("/sys/class/powercap")  # Linux's energy counters, on Intel and AMD processors
_SPAN_S = 0.5  # a counter ticks about once a millisecond


@dataclass(frozen=True)
class Cost:
    """For one sample. Energy that was not `counted` is an estimate."""

    multiply_adds: int
    time_s: float
    energy_j: float | None
    counted: bool

    def figures(self) -> dict[str, float]:
        key = "energy_j" if self.counted else "estimated_energy_j"
        energy = {} if self.energy_j is None else {key: self.energy_j}
        return {"multiply_adds": self.multiply_adds, "time_s": self.time_s, **energy}


@torch.no_grad()
def cost_of(system: EdgeSystem, processor_w: float | None) -> Cost:
    """Send one batch of examples again and again, and keep the quickest pass."""
    inputs = system.eval().examples.to(next(system.parameters()).device)
    with FlopCounterMode(display=False) as counter:
        system.transmit(inputs)
    before = _counters() if inputs.is_cpu else {}
    ends_s, quickest_s, passes = time.perf_counter() + _SPAN_S, math.inf, 0
    while (started_s := time.perf_counter()) < ends_s or passes < 3:
        system.transmit(inputs).cpu()
        quickest_s, passes = min(quickest_s, time.perf_counter() - started_s), passes + 1
    after = _counters() if before else {}
    spent_uj = sum((after[name][0] - uj) % wraps_uj for name, (uj, wraps_uj) in before.items())
    time_s, operations = quickest_s / len(inputs), counter.get_total_flops() // (2 * len(inputs))
    if spent_uj:  # a virtual machine's counter may stand still
        return Cost(operations, time_s, spent_uj * 1e-6 / (passes * len(inputs)), True)
    return Cost(operations, time_s, processor_w and processor_w * time_s, False)


def _counters() -> dict[str, tuple[int, int]]:
    """Each processor package's microjoules so far, and the value at which they wrap."""
    try:
        return {
            zone.name: (_read(zone / "energy_uj"), _read(zone / "max_energy_range_uj"))
            for zone in POWERCAP.glob("intel-rapl:*")
            if (zone / "name").read_text().startswith("package")
        }
    except OSError:  # usually only root may read them
        return {}


def _read(path: Path) -> int:
    return int(path.read_text())
