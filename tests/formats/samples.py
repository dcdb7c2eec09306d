"""Small logs, written without the product's help."""

import numpy as np

from hil.calibration.formats import FileOptions, read_measurements

RNG = np.random.default_rng(0)
CODES = RNG.integers(2, size=(24, 1, 16, 16), dtype=np.uint8)
CODES[2, 0, 0, :9] = 0
CODES[5] = 0
POWER_DBM = RNG.normal(-45, 5, len(CODES)).round(2)


def as_hex(codes, bits=1):
    number = int("".join(format(code, f"0{bits}b") for code in codes.ravel()), 2)
    return format(number, f"0{codes.size * bits // 4}X")


def log(spell=lambda pattern: pattern, header="pattern,power_dbm"):
    rows = [f"{spell(as_hex(c))},{dbm:.2f}" for c, dbm in zip(CODES, POWER_DBM, strict=True)]
    return "\n".join([header, *rows]) + "\n"


def read(path, **options):
    return read_measurements(path, FileOptions(**options))


def read_text(folder, text, **options):
    (folder / "log.csv").write_bytes(text.encode())
    return read(folder / "log.csv", **options)


def noise(*shape):
    rng = np.random.default_rng(1)
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)


def dbm(measurements):
    return 20 * np.log10(np.abs(measurements.response.ravel()))


def hexes(measurements):
    return ["0x" + as_hex(codes) for codes in measurements.codes["surface"]]
