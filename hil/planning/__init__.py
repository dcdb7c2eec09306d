"""Choosing a packet's length for a deadline, after Ultra-LoLa. No torch, and no SciPy to start."""
