"""The daily commands: set a pattern, read a level, steer, scan and focus. None needs torch."""
