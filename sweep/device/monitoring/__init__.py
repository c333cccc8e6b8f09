"""Read the GPU's state and limits, and list what a machine has installed."""
