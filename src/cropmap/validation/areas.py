"""Areas and accuracies with 95% intervals from a stratified random sample.

Where the strata are the map's classes these are the estimators of Olofsson et al. 2014; Stehman 2014 gives them for any
strata, so that one sample can also test a later map.
"""

from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array

_Z = 1.96
_FEWEST_IN_A_STRATUM = 50


@dataclass(frozen=True)
class Estimate:
    value: float
    margin: float
    """Half the width of the 95% interval."""

    def within(self, low: float, high: float) -> tuple[float, float]:
        return max(self.value - self.margin, low), min(self.value + self.margin, high)


@dataclass(frozen=True)
class StratifiedSample:
    strata: Array
    """Each point's, counted from 0. Every stratum has at least two points, or is a single pixel."""
    sizes: Array
    """Each stratum's area."""
    reference: Array
    mapped: Array

    @property
    def weights(self) -> Array:
        """The area that each point stands for."""
        return (self.sizes / np.bincount(self.strata))[self.strata]

    def area(self, position: int) -> Estimate:
        is_class = self.reference == position
        return Estimate(float(self.weights @ is_class), self._margin(is_class.astype(float)))

    def overall_accuracy(self) -> Estimate | None:
        return self._ratio(self.reference == self.mapped, np.ones(len(self.strata), bool))

    def users_accuracy(self, position: int) -> Estimate | None:
        return self._ratio(self.reference == position, self.mapped == position)

    def producers_accuracy(self, position: int) -> Estimate | None:
        return self._ratio(self.mapped == position, self.reference == position)

    def _ratio(self, hits: Array, among: Array) -> Estimate | None:
        if not (total := float(self.weights @ among)):
            return None
        ratio = float(self.weights @ (hits & among)) / total
        return Estimate(ratio, self._margin((hits - ratio) * among) / total)

    def _margin(self, values: Array) -> float:
        counts = np.bincount(self.strata)
        deviations = values - (np.bincount(self.strata, values) / counts)[self.strata]
        return (
            _Z
            * float(self.sizes**2 @ (np.bincount(self.strata, deviations**2) / np.maximum(counts - 1, 1) / counts))
            ** 0.5
        )


def points_for(shares: Array, users_accuracies: Array, margin: float) -> int:
    """For this margin on the overall accuracy. No class's share of the area has a wider one for errors of that size."""
    return int(np.ceil((_Z * shares @ np.sqrt(users_accuracies * (1 - users_accuracies)) / margin) ** 2))


def allocate(count: int, pixels: Array, add_for_rare: bool) -> Array:
    """In proportion to area, but enough in a rare class to measure it: in addition, or at the others' expense."""
    if add_for_rare:
        return np.minimum(np.maximum(np.ceil(count * pixels / pixels.sum()), _FEWEST_IN_A_STRATUM), pixels).astype(int)
    counts = np.minimum(np.clip(count // (2 * len(pixels)), 2, _FEWEST_IN_A_STRATUM), pixels)
    for _ in range(min(count, pixels.sum()) - counts.sum()):
        counts[np.where(counts < pixels, pixels / (counts + 0.5), 0).argmax()] += 1
    return counts
