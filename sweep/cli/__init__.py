"""Wiring and exit status."""
