"""Small Ultra-LoLa runs."""

import numpy as np

from hil.loop.plan import Plan

# As packet length: accuracy, for the best, the surrogate, the URLLC rule and the Shannon rate.
REFERENCES = {
    ("multi-view", 10, 5): [(45, 0.7226), (46, 0.5261), (62, 0.5540), (39, 0.4997)],
    ("multi-view", 5, 10): [(30, 0.9915), (27, 0.9883), (34, 0.9650), (24, 0.9195)],
    ("multi-snapshot", 10, 5): [(50, 0.9579), (50, 0.9579), (62, 0.8753), (39, 0.5512)],
    ("multi-snapshot", 10, 0): [(90, 0.4635), (79, 0.4073), (144, 0.1), (80, 0.4311)],
}
DIGITS = {
    "data.name": "digits",
    "model.encoder": "dense",
    "model.encoder_widths": [64],
    "model.decoder_widths": [32],
    "training.epochs": 8,
    "training.learning_rate": 0.01,
}


def planned(experiment, overrides, bench=None, data_dir=None):
    return Plan.make(experiment, bench, overrides, data_dir, "cpu")


def draws(mixture, count, seed=0):
    """Samples of a mixture with a diagonal covariance, and their classes."""
    labels = np.arange(count) % len(mixture.means)
    noise = np.random.default_rng(seed).standard_normal((count, mixture.means.shape[1]))
    return mixture.means[labels] + noise * mixture.covariance.diagonal() ** 0.5, labels
