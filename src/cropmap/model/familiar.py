"""Where an image resembles the training labels: the area of applicability, after Meyer and Pebesma 2021."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy

from cropmap.arrays import Array, kernel
from cropmap.learners.base import Arrays, check_arrays
from cropmap.learners.scaling import fit_scaling

_MOST_BANDS = 24
_MOST_SAMPLES = 6000
_MOST_PROTOTYPES = 512
# Prototypes that a pixel is compared with at once.
_BLOCK = 32


class Familiarity:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        """Some of the model's bands, a factor for each, and prototypes. A pixel within 1 of any is familiar."""

    @classmethod
    def fit(cls, table: Array, band_positions: Sequence[int], fold_of_sample: Array) -> "Familiarity":
        """For the samples' (bands, samples) values. The limit is how far a fold's samples lie from the others'."""
        bands = np.linspace(0, len(table) - 1, min(len(table), _MOST_BANDS)).round().astype(int)
        few = np.random.default_rng(0).permutation(table.shape[1])[:_MOST_SAMPLES]
        values = table[np.ix_(bands, few)]
        factors = 1 / fit_scaling(values)["spread"]
        points = values.T * factors
        prototypes = _spread_out(points)
        limit = _limit(points, prototypes, fold_of_sample[few])
        return cls(
            {
                "bands": np.array(band_positions, np.int32)[bands],
                "factors": (factors / limit).astype(np.float32),
                "prototypes": (points[prototypes] / limit).astype(np.float32),
            }
        )

    @classmethod
    def restore(cls, arrays: Arrays, band_count: int) -> "Familiarity":
        check_arrays(
            arrays,
            {
                "bands": ("int32", ("bands",)),
                "factors": ("float32", ("bands",)),
                "prototypes": ("float32", ("count", "bands")),
            },
        )
        if not np.isin(arrays["bands"], range(band_count)).all() or len(arrays["prototypes"]) > _MOST_PROTOTYPES:
            raise ValueError("its prototypes do not fit its bands")
        return cls(arrays)

    def covers(self, bands: Array, valid: Array) -> Array:
        """For the valid pixels of all the model's bands."""
        used_bands = bands[self.arrays["bands"]]
        values = used_bands.reshape(len(used_bands), -1).compress(valid.ravel(), axis=1)
        return near_any(np.multiply(values.T, self.arrays["factors"], order="C"), self._blocks)

    @cached_property
    def _blocks(self) -> Array:
        """(blocks, bands, prototypes)"""
        prototypes = self.arrays["prototypes"]
        # Sorted along their main axis, so that a block serves many similar pixels in a row.
        ordered = prototypes[np.argsort(prototypes.sum(axis=1), kind="stable")]
        padded = np.pad(ordered, ((0, -len(ordered) % _BLOCK), (0, 0)), "edge")
        return np.ascontiguousarray(padded.reshape(-1, _BLOCK, padded.shape[1]).swapaxes(1, 2))


def _spread_out(points: Array) -> Array:
    """Each next prototype is the sample farthest from those so far."""
    chosen = [0]
    to_nearest = np.full(len(points), np.inf)
    while len(chosen) < min(_MOST_PROTOTYPES, len(points)):
        to_latest = scipy.spatial.distance.cdist(points[chosen[-1:]], points, "sqeuclidean")[0]
        to_nearest = np.minimum(to_nearest, to_latest)
        chosen.append(int(to_nearest.argmax()))
    return np.array(chosen)


def _limit(points: Array, prototypes: Array, folds: Array) -> float:
    """The upper whisker of the distances to another fold's prototypes, but enough to cover every point."""
    to_nearest = np.full(len(points), np.inf)
    to_other_fold = np.full(len(points), np.inf)
    for prototype in prototypes:
        distances = scipy.spatial.distance.cdist(points[[prototype]], points)[0]
        to_nearest = np.minimum(to_nearest, distances)
        to_other_fold = np.minimum(to_other_fold, np.where(folds == folds[prototype], np.inf, distances))
    apart = to_other_fold[np.isfinite(to_other_fold)]
    if not len(apart):
        apart = to_nearest
    low, high = np.percentile(apart, [25, 75])
    whisker = min(high + 1.5 * (high - low), apart.max())
    return max(whisker, to_nearest.max(), 1e-3)


@kernel
def near_any(pixels: Array, blocks: Array) -> Array:
    """The search starts at the block that served the pixel before, and goes outwards from there."""
    near = np.zeros(len(pixels), np.bool_)
    squares = np.empty(blocks.shape[2], np.float32)
    last_block = 0
    for pixel in range(len(pixels)):
        for turn in range(len(blocks)):
            block = last_block
            if turn:
                direction = 1 if turn % 2 else -1
                block = (last_block + (turn + 1) // 2 * direction) % len(blocks)
            squares[:] = 0
            for band in range(pixels.shape[1]):
                value = pixels[pixel, band]
                prototypes = blocks[block, band]
                for place in range(len(squares)):
                    squares[place] += (prototypes[place] - value) * (prototypes[place] - value)
            hits = 0
            for place in range(len(squares)):
                hits += squares[place] <= np.float32(1)
            if hits:
                near[pixel] = True
                last_block = block
                break
    return near
