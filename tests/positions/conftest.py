"""One small simulated turntable, written as a lab's log and fitted by the command's function."""

import numpy as np
import pytest

import hil
from benchmarks.positions import logs
from tests.positions.small import SMALL


@pytest.fixture(scope="session")
def turntable():
    """The log, new patterns at its positions, and new patterns between them."""
    return logs(SMALL, 0)


@pytest.fixture(scope="session")
def turntable_run(turntable, tmp_path_factory):
    log, folder = turntable[0], tmp_path_factory.mktemp("positions")
    patterns = (np.packbits(codes).tobytes().hex() for codes in log.codes["ris"])
    levels_dbm = 20 * np.log10(np.abs(log.response.ravel()))
    rows = zip(*log.at.values(), patterns, levels_dbm, strict=True)
    lines = ["{:g},{:g},0x{},{:.2f}".format(*row) for row in rows][:-9]  # cut short
    (folder / "log.csv").write_text(
        "\n".join(["azimuth_deg,elevation_deg,pattern,power_dbm", *lines])
    )
    stated = {"surface": "8x8", "pitch_m": (0.02, 0.026), "frequency_hz": 5.5e9}
    return hil.fit(folder / "log.csv", moving="surface", out=folder / "run", **stated)


@pytest.fixture(scope="session")
def turntable_twin(turntable_run):
    return hil.calibration.load_twin(turntable_run.path)
