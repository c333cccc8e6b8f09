"""A Gaussian process over a pool of settings, which takes in one setting at a time.

Products go through `einsum`, not BLAS, whose idle threads spin and would disturb a timing on this machine.
"""

import numpy as np
from numpy.typing import NDArray

from sweep.search.features import EncodedSettings, FeatureSpace, Floats

NOISE = 0.02  # as a share of the variance
MAX_KNOWN = 384  # each step's cost grows with it


class Surrogate:
    """With K = L L' the likeness among the known settings, it keeps 1/L, and that times their likeness to the pool."""

    def __init__(self, features: FeatureSpace, pool: EncodedSettings, room: int) -> None:
        """`room` is the size to which the pool may grow."""
        self._features = features
        self._pool = pool
        self.known: list[int] = []  # places in the pool
        self._inverse = np.zeros((MAX_KNOWN, MAX_KNOWN))
        self._projected = np.zeros((MAX_KNOWN, room), np.float32)
        self.variance = np.ones(len(pool), np.float32)

    def add_known(self, place: int) -> None:
        """Count a setting as known. That lowers the variance around it, and needs no measurement yet."""
        count = len(self.known)
        projected = self._projected[:count, : len(self._pool)]
        overlap = projected[:, place].copy()
        scale = np.sqrt(max(float(self.variance[place]), 0) + NOISE)
        row = self._features.covariance(self._pool[[place]], self._pool)
        row = (row - np.einsum("i,ij->j", overlap, projected)) / np.float32(scale)
        self._projected[count, : len(row)] = row
        self._inverse[count, :count] = -np.einsum("i,ij->j", overlap, self._inverse[:count, :count]) / scale
        self._inverse[count, count] = 1 / scale
        self.variance -= row * row
        self.known.append(place)

    def extend_pool(self, more: EncodedSettings) -> None:
        """Add settings to the pool."""
        count, start = len(self.known), len(self._pool)
        known, inverse = self._pool[self.known], self._inverse[:count, :count].astype(np.float32)
        covariance = np.array([self._features.covariance(more[[place]], known) for place in range(len(more))])
        projected = np.einsum("ik,jk->ij", inverse, covariance)
        self._projected[:count, start : start + len(more)] = projected
        self.variance = np.append(self.variance, 1 - np.einsum("ij,ij->j", projected, projected))
        self._pool += more

    def mean(self, values: NDArray[np.float64]) -> Floats:
        """Predict the pool from a value for each known setting. One that is NaN takes what those before it predict."""
        count, prior_mean = len(self.known), self._pool.prior_mean - self._pool.prior_mean.mean()
        inverse, filled = self._inverse[:count, :count], values - prior_mean[self.known]
        for gap in np.flatnonzero(np.isnan(filled)):
            filled[gap] = -np.einsum("i,i->", inverse[gap, :gap], filled[:gap]) / inverse[gap, gap]
        weights = np.einsum("ij,j->i", inverse, filled).astype(np.float32)
        mean: Floats = prior_mean + np.einsum("i,ij->j", weights, self._projected[:count, : len(self._pool)])
        return mean

    def weights(self, values: NDArray[np.float64]) -> Floats:
        """What to multiply a setting's likeness to each known one by, to predict it from these values alone."""
        inverse = self._inverse[: len(self.known), : len(self.known)]
        weights: Floats = np.einsum("ij,i->j", inverse, np.einsum("ij,j->i", inverse, values)).astype(
            np.float32
        )
        return weights
