"""Train a two-layer digit classifier as usual, then do its last layer's products in the air.

Usage: python examples/ota_linear_layer.py [BENCH]
"""

import sys

import torch
from torch import nn

from hil import Bench, BenchChannel, OtaLinear, calibrate_bench
from hil.config import Source
from hil.data.sets import DataSettings, load_task


def main(bench_file: Source = "sim-ris") -> tuple[float, float]:
    """The test accuracy in software, and with the last layer on the bench."""
    torch.manual_seed(0)
    task = load_task(DataSettings(name="digits"))
    inputs, labels = task.train.batch(slice(None), "cpu")
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 10))
    optimiser = torch.optim.AdamW(network.parameters(), lr=0.03)
    for _ in range(200):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs), labels).backward()
        optimiser.step()

    def accuracy() -> float:
        inputs, labels = task.test.batch(slice(None), "cpu")
        with torch.no_grad():
            return float((network(inputs).argmax(1) == labels).float().mean())

    digital = accuracy()
    with Bench(bench_file) as bench:
        twin, _ = calibrate_bench(bench, needs_phase=True)
        network[3] = layer = OtaLinear.from_linear(network[3], twin)
        layer.channel = BenchChannel(bench, twin)
        over_the_air = accuracy()
    print(f"{digital:.1%} digital, {over_the_air:.1%} over the air ({bench.provenance['kind']})")
    return digital, over_the_air


if __name__ == "__main__":
    main(*sys.argv[1:2])
