"""The hardware abstraction: one file describes a bench, simulated or real."""

from hil.bench.bench import Bench

__all__ = ["Bench"]
