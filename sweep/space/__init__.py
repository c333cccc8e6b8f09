"""This package turns axis values and constraints into points and problems. It does not use Hydra."""
