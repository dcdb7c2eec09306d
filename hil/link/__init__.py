"""Symbols to frames and back. Nothing here equalises the channel: it does the computing."""
