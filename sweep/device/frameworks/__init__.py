"""Support for PyTorch and JAX. Neither is imported unless a task imports it."""
