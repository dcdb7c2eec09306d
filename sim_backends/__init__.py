"""A simulated bench behind the device contracts.

Its physics is plain float64 NumPy, written apart from the twin's and richer than it: a twin fitted
to its own equations would prove nothing.
"""
