"""The files of the small bench and experiment."""

from pathlib import Path

SMALL_BENCH = str(Path(__file__).parent / "files" / "small-bench.toml")
SMALL_EXPERIMENT = str(Path(__file__).parent / "files" / "small-experiment.toml")
