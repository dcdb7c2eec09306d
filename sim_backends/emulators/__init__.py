"""Servers that put simulated devices behind the wire protocols of real ones, on loopback."""
