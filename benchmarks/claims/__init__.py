"""The measurements behind the docs' figures: `python -m benchmarks.claims NAME`."""
