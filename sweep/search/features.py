"""This module encodes settings as features, and defines the Gaussian process's prior mean and covariance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sweep.model.point import Setting

Floats = NDArray[np.float32]

# Each weight is what one kind of difference on one axis adds to the squared distance.
FULL_RANGE_WEIGHT = 3.2
ANY_CHANGE_WEIGHT = 0.7
POWER_OF_TWO_WEIGHT = 0.9  # only one of the two values is a power of two
CATEGORICAL_WEIGHT = 3.3  # a change on an axis that has no order, or only two values

# GPUs favour round numbers: 128 is more likely to be fast than 96, and 96 than 112.
ODD_BIT_PENALTY = 0.15  # subtracted from the prior mean for each bit of a value's odd factor
MAX_ODD_BITS = 4


@dataclass(frozen=True)
class EncodedSettings:
    """The feature arrays of several settings, with one column for each setting."""

    indices: NDArray[np.int64]
    coordinates: Floats  # two rows for each numeric axis: the position, and whether it is a power of two
    prior_mean: Floats  # the score expected before any measurement, in standard deviations

    def __len__(self) -> int:
        return int(self.indices.shape[1])

    def __getitem__(self, columns: Sequence[int]) -> "EncodedSettings":
        return EncodedSettings(
            self.indices[:, columns], self.coordinates[:, columns], self.prior_mean[columns]
        )

    def __add__(self, other: "EncodedSettings") -> "EncodedSettings":
        return EncodedSettings(
            np.hstack([self.indices, other.indices]),
            np.hstack([self.coordinates, other.coordinates]),
            np.hstack([self.prior_mean, other.prior_mean]),
        )

    def with_prior(self, coordinate: Floats, prior_mean: Floats) -> "EncodedSettings":
        """Return a copy with one more coordinate, and with `prior_mean` added to the prior mean."""
        coordinates = np.vstack([self.coordinates, coordinate], dtype=np.float32)
        return EncodedSettings(self.indices, coordinates, self.prior_mean + prior_mean)


class FeatureSpace:
    """The encoding of a tuning space's settings as features, and the covariance between them."""

    def __init__(self, axes: Sequence[Sequence[object]]) -> None:
        """Take each axis's candidates. Numbers must be ascending, and an axis may be too long to iterate over."""
        self._axes = axes
        self._scale = 1 / max(sum(len(values) > 1 for values in axes), 1)
        self._ordered = [
            a for a, values in enumerate(axes) if len(values) > 2 and type(values[-1]) in (int, float)
        ]
        changes = [
            ANY_CHANGE_WEIGHT if axis in self._ordered else CATEGORICAL_WEIGHT for axis in range(len(axes))
        ]
        self._weights = self._scale * np.array(changes, np.float32)

    def encode(self, settings: Sequence[Setting]) -> EncodedSettings:
        """Compute the coordinates and the prior mean of each setting."""
        indices = np.array(settings, np.int64).reshape(len(settings), len(self._axes)).T.copy()
        coordinates, prior_mean = [], np.zeros(len(settings), np.float32)
        for axis in self._ordered:
            values = self._axes[axis]
            used, inverse = np.unique(indices[axis], return_inverse=True)
            is_power = np.array([_is_power_of_two(values[index]) for index in used.tolist()])
            coordinates.append(indices[axis] / (len(values) - 1) * np.sqrt(self._scale * FULL_RANGE_WEIGHT))
            coordinates.append(is_power[inverse] * np.sqrt(self._scale * POWER_OF_TWO_WEIGHT))
            prior_mean -= (
                ODD_BIT_PENALTY * np.array([_odd_bits(values[index]) for index in used.tolist()])[inverse]
            )
        shape = len(coordinates), len(settings)
        return EncodedSettings(indices, np.array(coordinates, np.float32).reshape(shape), prior_mean)

    def covariance(self, one: EncodedSettings, many: EncodedSettings) -> Floats:
        """Return the Matern 5/2 correlation between one setting and each of many."""
        differences = many.coordinates - one.coordinates
        squared = np.einsum("ij,ij->j", differences, differences)
        squared += np.einsum("i,ij->j", self._weights, (many.indices != one.indices).astype(np.float32))
        scaled = np.sqrt(5 * squared)
        covariance: Floats = (1 + scaled + scaled * scaled / 3) * np.exp(-scaled)
        return covariance

    def neighbours(self, setting: Setting) -> list[Setting]:
        """List the settings that differ from this one on one axis. On a long axis, the steps are powers of two."""
        found = []
        for axis, index in enumerate(setting):
            length = len(self._axes[axis])
            others: Sequence[int] = range(length)
            if axis in self._ordered and length > 16:
                others = [index + (sign << power) for power in range(length.bit_length()) for sign in (-1, 1)]
            others = [other for other in others if 0 <= other < length and other != index]
            found += [(*setting[:axis], other, *setting[axis + 1 :]) for other in others]
        return found


def _is_power_of_two(value: object) -> bool:
    return type(value) is int and value.bit_count() == 1


def _odd_bits(value: object) -> float:
    """Return log2 of an integer's largest odd factor, at most MAX_ODD_BITS. Other values give 0."""
    if type(value) is not int or value == 0:
        return 0
    return min(math.log2(abs(value) // (value & -value)), MAX_ODD_BITS)
