"""The stages of a run: calibrate, train, infer."""
