"""Torch modules whose work is done by surfaces."""
