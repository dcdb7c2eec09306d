"""The benchmark's turntable at a size that a test can afford."""

from benchmarks.positions import Case

SMALL = Case(
    azimuths_deg=(-42.0, 42.0, 15),
    elevations_deg=(-21.0, 21.0, 4),
    patterns=24,
    surface={"rows": 8, "cols": 8, "pitch_m": [0.02, 0.026]},
)
