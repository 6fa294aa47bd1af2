"""What a merge of two objects costs, and how much it may cost."""

from typing import NamedTuple

from cropmap.arrays import Array


class Criterion(NamedTuple):
    band_weights: Array
    shape: float
    """The weight of shape against colour."""
    compactness: float
    """The weight of compactness against smoothness."""
    limit: float
    """Merges cost less than this: the scale squared."""
