"""Your own PyTorch loop through a bench: measured going forward, the twin going back."""

import sys

import torch
from sklearn.datasets import load_digits
from torch import nn

import hil

bench_file = sys.argv[1] if len(sys.argv) > 1 else "sim-stack"
twin = hil.calibration.load_twin(sys.argv[2] if sys.argv[2:] else hil.calibrate(bench_file).path)
tones, rx, tx = twin.layout.shape
images, labels = map(torch.tensor, load_digits(return_X_y=True))

torch.manual_seed(0)
encoder, surfaces = nn.Linear(64, 2 * tones * tx), hil.SurfaceWeights(twin.layout)
decoder = nn.Sequential(hil.ReceiverGain(), nn.Linear(2 * tones * rx, 10))
optimiser = torch.optim.Adam(nn.ModuleList([encoder, surfaces, decoder]).parameters(), lr=0.02)
train, test = torch.randperm(len(labels)).split(1400)


def classify(rows: torch.Tensor, channel: hil.Channel) -> torch.Tensor:
    symbols = hil.to_symbols(encoder(images[rows].float() / 16), tones)
    return decoder(channel(surfaces(), symbols))


with hil.Bench(bench_file) as bench:
    air = hil.BenchChannel(bench, twin)
    physics_aware = hil.PhysicsAware(air, hil.TwinChannel(twin))
    for _ in range(200):
        rows = train[torch.randint(len(train), (128,))]
        optimiser.zero_grad()
        nn.functional.cross_entropy(classify(rows, physics_aware), labels[rows]).backward()
        optimiser.step()
    decoder.eval()
    print(f"{(classify(test, air).argmax(1) == labels[test]).float().mean():.1%} over the air")
