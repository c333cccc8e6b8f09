"""Hydra: from arguments to settings and lists of values."""
