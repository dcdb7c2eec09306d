"""Devices on another computer, over ZeroMQ: a node's server, and the drivers that reach it."""
