"""Sound a bench with patterns of your own, fit a twin, and ask it for the strongest pattern."""

import sys

import numpy as np

import hil
from hil import calibration

rng = np.random.default_rng(0)

with hil.Bench(sys.argv[1] if sys.argv[1:] else "sim-ris") as bench:
    measurements = hil.sound(bench, bench.layout.random_codes(600, rng))

twin = calibration.fit(measurements, model="affine")
print(f"held-out error: {twin.scores.nmse_db:.1f} dB")

candidates = twin.layout.random_codes(5000, rng)
power = np.mean(np.abs(twin.predict(candidates)) ** 2, axis=(1, 2, 3))
print(f"best of 5,000 patterns: {10 * np.log10(power.max() / power.mean()):.1f} dB over the mean")
