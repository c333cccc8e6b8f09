"""Hydra accepts plugins only from the `hydra_plugins` namespace."""

from sweep.config import sweeper


class GridSweeper(sweeper.GridSweeper):
    pass
