"""The received SNR is the signal over all that a linear channel leaves unexplained."""

from types import SimpleNamespace

import pytest
import torch

from hil.calibration.states import SurfaceState
from hil.loop.scoring import SymbolMonitor


class Distorting:
    """Each state is a gain. The residual is 20 dB down, and the thermal noise far below that."""

    layout = SimpleNamespace(tones=2, rx=3)

    def __call__(self, states, symbols):
        clean = states["ris"].response[:, None, None] * symbols
        return clean + 0.1 * torch.randn_like(clean)


@pytest.mark.parametrize(
    ("states", "blocks", "uses", "ports"),
    [(1, 2000, 1, [1, 1, 1]), (500, 500, 5, [1, 1, 1]), (1000, 1000, 3, [3**0.5, 0, 0])],
)
def test_the_residual_and_the_thermal_noise_are_named_apart(states, blocks, uses, ports):
    torch.manual_seed(0)
    tap, run = SymbolMonitor(Distorting()), SimpleNamespace(metrics={}, details={})
    gains = torch.randn(states, 1, dtype=torch.complex64).sgn()
    symbols = torch.randn(blocks, uses, 2, 3, dtype=torch.complex64) * torch.tensor(ports)
    tap({"ris": SurfaceState(gains, None)}, symbols)
    tap.note(run, SimpleNamespace(task=SimpleNamespace(classes=())), 1e-4)
    assert run.metrics == pytest.approx({"received_snr_db": 20, "thermal_snr_db": 40}, abs=0.3)
