"""What PyTorch and JAX need of the harness. Neither is imported unless a task imports it."""
