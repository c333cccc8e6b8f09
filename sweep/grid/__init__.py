"""Overrides to checked points."""
