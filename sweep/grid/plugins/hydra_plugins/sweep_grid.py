"""Hydra accepts plugins only from the `hydra_plugins` namespace."""

from sweep.grid import sweeper


class GridSweeper(sweeper.GridSweeper):
    pass
