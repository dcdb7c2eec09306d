"""The whole loop from Python. Pass an experiment and a bench, or neither for the defaults."""

import sys

import hil
from hil import calibration

experiment, bench = sys.argv[1:] or ("minn-digits", "sim-stack")

calibrated = hil.calibrate(bench)
trained = hil.train(experiment, twin=calibrated.path)
tested = hil.infer(trained.path, bench)
print(tested["accuracy"], tested.report)

twin = calibration.load_twin(calibrated.path)
print(twin.predict(twin.references.codes).shape)  # [n, tones, rx, tx]
