"""From values and constraints to points, without Hydra."""
