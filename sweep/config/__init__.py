"""This package uses Hydra to turn arguments into the run's config and each axis's list of values."""
