"""The search's surrogate model is a Gaussian process that is updated one setting at a time.

Matrix products use `einsum` and not BLAS, whose idle threads spin and would disturb timings on this machine.
"""

import numpy as np
from numpy.typing import NDArray

from sweep.search.features import EncodedSettings, FeatureSpace, Floats

NOISE = 0.02  # as a fraction of the variance
MAX_KNOWN = 384  # the maximum number of known settings; each step's cost grows with it


class Surrogate:
    """A Gaussian process that predicts the mean and variance of the score of every setting in a pool.

    Let K = L L' be the covariance of the known settings. The model stores the inverse of L, and the product of
    that inverse with the covariance between the known settings and the pool.
    """

    def __init__(self, features: FeatureSpace, pool: EncodedSettings, capacity: int) -> None:
        """Start with no known settings. `capacity` is the size to which the pool may grow."""
        self._features = features
        self._pool = pool
        self.known: list[int] = []  # indices into the pool
        self._inverse = np.zeros((MAX_KNOWN, MAX_KNOWN))
        self._projected = np.zeros((MAX_KNOWN, capacity), np.float32)
        self.variance = np.ones(len(pool), np.float32)

    def add_known(self, index: int) -> None:
        """Mark the pool's setting at `index` as known. This lowers the variance near it, and needs no cost yet."""
        count = len(self.known)
        projected = self._projected[:count, : len(self._pool)]
        overlap = projected[:, index].copy()
        scale = np.sqrt(max(float(self.variance[index]), 0) + NOISE)
        row = self._features.covariance(self._pool[[index]], self._pool)
        row = (row - np.einsum("i,ij->j", overlap, projected)) / np.float32(scale)
        self._projected[count, : len(row)] = row
        self._inverse[count, :count] = -np.einsum("i,ij->j", overlap, self._inverse[:count, :count]) / scale
        self._inverse[count, count] = 1 / scale
        self.variance -= row * row
        self.known.append(index)

    def extend_pool(self, more: EncodedSettings) -> None:
        """Add settings to the pool."""
        count, start = len(self.known), len(self._pool)
        known, inverse = self._pool[self.known], self._inverse[:count, :count].astype(np.float32)
        covariance = np.array([self._features.covariance(more[[index]], known) for index in range(len(more))])
        projected = np.einsum("ik,jk->ij", inverse, covariance)
        self._projected[:count, start : start + len(more)] = projected
        self.variance = np.append(self.variance, 1 - np.einsum("ij,ij->j", projected, projected))
        self._pool += more

    def mean(self, values: NDArray[np.float64]) -> Floats:
        """Return the posterior mean of the whole pool, given one value for each known setting.

        A NaN value stands for a pending setting, and is replaced by the prediction from the values before it.
        """
        count, prior_mean = len(self.known), self._pool.prior_mean - self._pool.prior_mean.mean()
        inverse, filled = self._inverse[:count, :count], values - prior_mean[self.known]
        for missing in np.flatnonzero(np.isnan(filled)):
            filled[missing] = (
                -np.einsum("i,i->", inverse[missing, :missing], filled[:missing]) / inverse[missing, missing]
            )
        weights = np.einsum("ij,j->i", inverse, filled).astype(np.float32)
        mean: Floats = prior_mean + np.einsum("i,ij->j", weights, self._projected[:count, : len(self._pool)])
        return mean

    def weights(self, values: NDArray[np.float64]) -> Floats:
        """Solve K w = values. A setting's prediction is then w times its covariance with the known settings."""
        inverse = self._inverse[: len(self.known), : len(self.known)]
        weights: Floats = np.einsum("ij,i->j", inverse, np.einsum("ij,j->i", inverse, values)).astype(
            np.float32
        )
        return weights
