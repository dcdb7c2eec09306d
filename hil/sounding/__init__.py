"""Measuring a bench, to calibrate its twin."""
