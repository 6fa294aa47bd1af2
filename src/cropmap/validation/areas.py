"""Areas and accuracies with 95% intervals from a stratified random sample.

Where the strata are the map's classes these are the estimators of Olofsson et al. 2014; Stehman 2014 gives them for any
strata, so that one sample can also test a later map.
"""

from dataclasses import dataclass

import numpy as np

from cropmap.arrays import Array

# Standard errors on either side of a 95% interval.
_Z = 1.96
# Fewer points than this say too little about a class's accuracy.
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
    """Points with their reference and mapped classes, drawn at random within strata."""

    strata: Array
    """Each point's stratum, counted from 0. Every stratum has at least two points, or is a single pixel."""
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
        """The share of the area `among` that is also in `hits`; None where there is no such area."""
        total = float(self.weights @ among)
        if not total:
            return None
        ratio = float(self.weights @ (hits & among)) / total
        return Estimate(ratio, self._margin((hits - ratio) * among) / total)

    def _margin(self, values: Array) -> float:
        """The margin of the estimated total of these values."""
        counts = np.bincount(self.strata)
        means = np.bincount(self.strata, values) / counts
        deviations = values - means[self.strata]
        variances = np.bincount(self.strata, deviations**2) / np.maximum(counts - 1, 1)
        return _Z * float(self.sizes**2 @ (variances / counts)) ** 0.5


def points_for(shares: Array, users_accuracies: Array, margin: float) -> int:
    """The number of points that gives the overall accuracy this margin.

    With errors of that size, no class's share of the area has a wider margin.
    """
    deviations = np.sqrt(users_accuracies * (1 - users_accuracies))
    return int(np.ceil((_Z * shares @ deviations / margin) ** 2))


def allocate(count: int, pixels: Array, add_for_rare: bool) -> Array:
    """Share out points in proportion to area, but give a rare class enough to measure it.

    Those points are added to `count` if `add_for_rare` is set. Otherwise the other classes give them up.
    """
    if add_for_rare:
        proportional = np.ceil(count * pixels / pixels.sum())
        return np.minimum(np.maximum(proportional, _FEWEST_IN_A_STRATUM), pixels).astype(int)
    guaranteed = np.clip(count // (2 * len(pixels)), 2, _FEWEST_IN_A_STRATUM)
    counts = np.minimum(guaranteed, pixels)
    remaining = min(count, pixels.sum()) - counts.sum()
    for _ in range(remaining):
        pixels_per_point = np.where(counts < pixels, pixels / (counts + 0.5), 0)
        counts[pixels_per_point.argmax()] += 1
    return counts
