"""Tune the `triton.autotune` kernels that a task launches: find them, check their configs and time them."""
