"""Turntables, and a person who moves an antenna by hand."""
