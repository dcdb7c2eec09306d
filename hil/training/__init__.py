"""Trainers. Each works for any system, through the channel seam."""
