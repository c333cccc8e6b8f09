"""Observers, which read the GPU's state while a case is timed."""
