"""Finding a marker, and not finding any other."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hil.common.seeds import complex_normal
from hil.drivers.radios.gnuradio.marker import MARKER_SAMPLES, Marker


@given(st.integers(0, 3000), st.floats(-0.1, 0.1), st.integers(1, 4), st.floats(-6, 40))
def test_a_marker_is_found_through_offset_noise_and_dc(start, offset, tx, snr_db):
    rng = np.random.default_rng(start)
    marker = Marker(np.ones(tx), rng)
    sent = np.pad(marker.samples, ((0, 0), (start, 500)))
    heard = np.exp(2j * np.pi * rng.random((tx, tx))) / np.sqrt(tx) @ sent
    heard *= np.exp(2j * np.pi * offset * np.arange(heard.shape[1]))
    heard += complex_normal(rng, *heard.shape) * 10 ** (-snr_db / 20) + 5
    assert abs(marker.find(heard) - start) <= 1


@given(st.integers(0, 1000))
def test_nothing_else_passes_for_it(seed):
    rng = np.random.default_rng(seed)
    marker, other = Marker(np.ones(1), rng), Marker(np.ones(1), rng)
    silence = np.zeros((1, MARKER_SAMPLES))
    tone = np.exp(1j * rng.random() * np.arange(MARKER_SAMPLES))[None]
    assert marker.find(silence) is None
    heard = np.hstack([silence, other.samples, tone, silence, complex_normal(rng, 1, 9000)])
    assert marker.find(heard) is None
