"""Measure GPU kernels over a grid of parameters."""
