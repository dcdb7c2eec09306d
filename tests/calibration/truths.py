"""Closed-form channels, written apart from both the twin and the simulator."""

import numpy as np

from hil.calibration import Measurements
from hil.common.cells import ideal_table
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Layout
from hil.common.seeds import complex_normal

FREQUENCY_HZ = 5.8e9
WAVELENGTH_M = 299_792_458 / FREQUENCY_HZ


def spec(rows=4, cols=5, bits=1, layers=1):
    return SurfaceSpec(
        layers=layers,
        rows=rows,
        cols=cols,
        table=ideal_table(bits),
        pitch_m=(WAVELENGTH_M / 2,) * 2,
        gap_m=2 * WAVELENGTH_M if layers > 1 else None,
    )


def layout(tx=2, rx=2, tones=1, **surfaces):
    return Layout(
        frequency_hz=FREQUENCY_HZ,
        tones_hz=tuple(1e6 * np.arange(tones)),
        tx=tx,
        rx=rx,
        surfaces=surfaces or {"ris": spec()},
    )


class Multiport:
    """`h0 + sum of a (inverse(loads) - S)^-1 b` over single-layer surfaces."""

    def __init__(self, layout, seed=0, coupling=None, table=None, static=1.0):
        rng = np.random.default_rng(seed)
        self.layout, self.coupling, self.table = layout, coupling, table
        self.static = static * complex_normal(rng, *layout.shape)
        self.links = {
            name: (
                complex_normal(rng, layout.tones, layout.rx, s.cells) / s.cells**0.5,
                complex_normal(rng, layout.tones, s.cells, layout.tx),
            )
            for name, s in layout.surfaces.items()
        }

    def __call__(self, codes):
        total = self.static
        for name, (a, b) in self.links.items():
            table = np.array(self.layout.surfaces[name].table if self.table is None else self.table)
            inverse = np.eye(a.shape[-1]) / table[codes[name]].reshape(-1, 1, a.shape[-1])
            inner = np.linalg.inv(inverse - (0 if self.coupling is None else self.coupling))
            total = total + a @ inner[:, None] @ b
        return total


def sounded(truth, probes, snr_db=40, seed=1, codes=None, **fields):
    rng = np.random.default_rng(seed)
    codes = truth.layout.random_codes(probes, rng) if codes is None else codes
    clean = truth(codes)
    noise = complex_normal(rng, *clean.shape) * np.sqrt(clean.var(0).mean()) * 10 ** (-snr_db / 20)
    return Measurements(truth.layout, codes, clean + noise, **fields)


def fresh(truth, count=200):
    codes = truth.layout.random_codes(count, np.random.default_rng(99))
    return codes, truth(codes)


def error_db(twin, truth):
    codes, response = fresh(truth)
    return 10 * np.log10(
        np.mean(np.abs(twin.predict(codes) - response) ** 2) / response.var(0).mean()
    )
