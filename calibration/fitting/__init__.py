"""Fitting channel models to measurements."""
