"""Drivers of surface controller boards."""
