"""How well a setting is expected to perform before any is measured, and how alike two are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sweep.model.point import Setting

Floats = NDArray[np.float32]

# What each kind of difference on one axis adds to the squared distance.
WHOLE_RANGE = 3.2
ANY_CHANGE = 0.7
POWER_OF_TWO = 0.9  # only one of the two values is
OTHER_CHOICE = 3.3  # on an axis that has no order, or two values

# Round numbers suit a GPU: 128 is a better bet than 96, and 96 than 112.
ODD_BIT = 0.15  # the promise lost for each bit of a value's odd factor
MAX_ODD_BITS = 4


@dataclass(frozen=True)
class EncodedSettings:
    """Settings as arrays, with a column for each."""

    indices: NDArray[np.int64]
    coordinates: Floats  # two rows for each axis of numbers: the position, and being a power of two
    prior_mean: Floats  # the merit expected before any measurement, in deviations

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
        coordinates = np.vstack([self.coordinates, coordinate], dtype=np.float32)
        return EncodedSettings(self.indices, coordinates, self.prior_mean + prior_mean)


class FeatureSpace:
    def __init__(self, axes: Sequence[Sequence[object]]) -> None:
        """Numbers ascend along an axis, which may be too long to walk."""
        self._axes = axes
        self._share = 1 / max(sum(len(values) > 1 for values in axes), 1)
        self._ordered = [
            a for a, values in enumerate(axes) if len(values) > 2 and type(values[-1]) in (int, float)
        ]
        changes = [ANY_CHANGE if axis in self._ordered else OTHER_CHOICE for axis in range(len(axes))]
        self._change = self._share * np.array(changes, np.float32)

    def encode(self, settings: Sequence[Setting]) -> EncodedSettings:
        indices = np.array(settings, np.int64).reshape(len(settings), len(self._axes)).T.copy()
        coordinates, prior_mean = [], np.zeros(len(settings), np.float32)
        for axis in self._ordered:
            values = self._axes[axis]
            used, where = np.unique(indices[axis], return_inverse=True)
            is_power = np.array([_is_power_of_two(values[index]) for index in used.tolist()])
            coordinates.append(indices[axis] / (len(values) - 1) * np.sqrt(self._share * WHOLE_RANGE))
            coordinates.append(is_power[where] * np.sqrt(self._share * POWER_OF_TWO))
            prior_mean -= ODD_BIT * np.array([_odd_bits(values[index]) for index in used.tolist()])[where]
        shape = len(coordinates), len(settings)
        return EncodedSettings(indices, np.array(coordinates, np.float32).reshape(shape), prior_mean)

    def covariance(self, one: EncodedSettings, many: EncodedSettings) -> Floats:
        """The Matern 5/2 correlation of one setting with each of many."""
        gaps = many.coordinates - one.coordinates
        squared = np.einsum("ij,ij->j", gaps, gaps)
        squared += np.einsum("i,ij->j", self._change, (many.indices != one.indices).astype(np.float32))
        scaled = np.sqrt(5 * squared)
        covariance: Floats = (1 + scaled + scaled * scaled / 3) * np.exp(-scaled)
        return covariance

    def neighbours(self, setting: Setting) -> list[Setting]:
        """The settings that differ on one axis. Along a long axis they thin out with the distance."""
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
    """The logarithm of what is left of a whole number once its twos are divided out."""
    if type(value) is not int or value == 0:
        return 0
    return min(math.log2(abs(value) // (value & -value)), MAX_ODD_BITS)
