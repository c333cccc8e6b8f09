"""A Gaussian process over a pool of settings, which takes in one setting at a time.

Products go through `einsum`, not BLAS, whose idle threads spin and would disturb a timing on this machine.
"""

import numpy as np
from numpy.typing import NDArray

from sweep.search.features import Floats, Geometry, Places

NOISE = 0.02  # as a share of the variance
MOST_KNOWN = 384  # each step's cost grows with it


class Surrogate:
    """With K = L L' the likeness among the known settings, it keeps 1/L, and that times their likeness to the pool."""

    def __init__(self, geometry: Geometry, pool: Places, room: int) -> None:
        """`room` is the size to which the pool may grow."""
        self._geometry = geometry
        self._pool = pool
        self.known: list[int] = []  # places in the pool
        self._inverse = np.zeros((MOST_KNOWN, MOST_KNOWN))
        self._projected = np.zeros((MOST_KNOWN, room), np.float32)
        self.variance = np.ones(len(pool), np.float32)

    def include(self, place: int) -> None:
        """Count a setting as known. That lowers the variance around it, and needs no measurement yet."""
        count = len(self.known)
        projected = self._projected[:count, : len(self._pool)]
        overlap = projected[:, place].copy()
        scale = np.sqrt(max(float(self.variance[place]), 0) + NOISE)
        row = self._geometry.likeness(self._pool[[place]], self._pool)
        row = (row - np.einsum("i,ij->j", overlap, projected)) / np.float32(scale)
        self._projected[count, : len(row)] = row
        self._inverse[count, :count] = -np.einsum("i,ij->j", overlap, self._inverse[:count, :count]) / scale
        self._inverse[count, count] = 1 / scale
        self.variance -= row * row
        self.known.append(place)

    def widen(self, more: Places) -> None:
        """Add settings to the pool."""
        count, start = len(self.known), len(self._pool)
        known, inverse = self._pool[self.known], self._inverse[:count, :count].astype(np.float32)
        likeness = np.array([self._geometry.likeness(more[[place]], known) for place in range(len(more))])
        projected = np.einsum("ik,jk->ij", inverse, likeness)
        self._projected[:count, start : start + len(more)] = projected
        self.variance = np.append(self.variance, 1 - np.einsum("ij,ij->j", projected, projected))
        self._pool += more

    def mean(self, values: NDArray[np.float64]) -> Floats:
        """Predict the pool from a value for each known setting. One that is NaN takes what those before it predict."""
        count, promise = len(self.known), self._pool.promise - self._pool.promise.mean()
        inverse, filled = self._inverse[:count, :count], values - promise[self.known]
        for gap in np.flatnonzero(np.isnan(filled)):
            filled[gap] = -np.einsum("i,i->", inverse[gap, :gap], filled[:gap]) / inverse[gap, gap]
        weights = np.einsum("ij,j->i", inverse, filled).astype(np.float32)
        mean: Floats = promise + np.einsum("i,ij->j", weights, self._projected[:count, : len(self._pool)])
        return mean

    def weights(self, values: NDArray[np.float64]) -> Floats:
        """What to multiply a setting's likeness to each known one by, to predict it from these values alone."""
        inverse = self._inverse[: len(self.known), : len(self.known)]
        weights: Floats = np.einsum("ij,i->j", inverse, np.einsum("ij,j->i", inverse, values)).astype(
            np.float32
        )
        return weights
