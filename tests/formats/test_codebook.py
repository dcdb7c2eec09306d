"""A lab's usual log: a few hundred beams that vary by column only, in rounded dBm."""

import numpy as np
import pytest

from hil.calibration import fit
from tests.formats.samples import as_hex, read_text

COLUMN = np.arange(16)
TURN_RAD = 2 * np.pi * 0.37  # a column, for the sine of 1: a pitch of 0.37 wavelengths


def truth_mw(columns):
    """A tapered line of cells in the far field, beside a direct path."""
    weights = np.hanning(20)[2:-2] * np.exp(1j * (0.55 * TURN_RAD * COLUMN + 0.02 * COLUMN**2))
    cells = np.where(columns, 0.8 * np.exp(2.8j), 0.9)
    return np.abs(1e-3 * (cells @ weights + 1.5 * np.exp(0.7j))) ** 2


def codebook(count, seed):
    """Distinct one-bit beams `[count, 16]`: a steering angle, a focus and a phase offset each."""
    rng = np.random.default_rng(seed)
    sine, focus, offset = rng.uniform(-1, 1, (3, 20 * count, 1))
    beams = np.cos(sine * TURN_RAD * COLUMN + 0.03 * focus * COLUMN**2 + np.pi * offset) < 0
    _, first = np.unique(beams, axis=0, return_index=True)
    return beams[np.sort(first)[:count]].astype(np.uint8)


def errors_db(folder, step_db, seed=0, model="affine", count=300):
    """A twin, and its errors on 100 beams that the log does not hold."""
    beams = codebook(count + 100, seed)
    codes = np.repeat(beams[:, None, None], 16, axis=2)
    noisy = 10 * np.log10(truth_mw(beams)) + np.random.default_rng(seed).normal(0, 0.3, len(beams))
    rows = [
        f"{n},12:00:{n % 60:02d},!0x{as_hex(codes[n])},{step_db * round(noisy[n] / step_db):g},ok\n"
        for n in range(count)
    ]
    twin = fit(read_text(folder, "beam,time,pattern,power_dbm,note\n" + "".join(rows)), model)
    predicted_mw = np.abs(twin.predict(codes[count:]).ravel()) ** 2
    return twin, np.abs(10 * np.log10(predicted_mw / truth_mw(beams[count:])))


@pytest.mark.parametrize(("step_db", "model"), [(0.1, "affine"), (1.0, "auto")])
def test_a_codebook_log_gives_a_twin_that_predicts_milliwatts(tmp_path, step_db, model):
    twin, errors = errors_db(tmp_path, step_db, model=model)
    assert np.median(errors) < 0.2  # below the noise of one reading
    assert np.quantile(errors, 0.9) < 0.6
    assert any("16 groups" in note for note in twin.scores.notes)
