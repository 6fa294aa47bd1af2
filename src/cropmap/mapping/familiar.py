"""Where an image resembles the training labels: the area of applicability, after Meyer and Pebesma 2021."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from cropmap.arrays import Array, kernel
from cropmap.learners.base import Arrays, check_arrays
from cropmap.learners.scaling import fit_scaling

_MOST_BANDS = 24
_MOST_SAMPLES = 6000
_PROTOTYPES = 512
_BLOCK = 32


@dataclass(frozen=True)
class Familiarity:
    arrays: Arrays
    """Some of the model's bands, a factor for each, and prototypes: a pixel within 1 of any of them is familiar."""

    @classmethod
    def fit(cls, table: Array, positions: Sequence[int], folds: Array) -> "Familiarity":
        """For the samples' (bands, samples) values. The limit is how far a fold's samples lie from the others'."""
        bands = np.linspace(0, len(table) - 1, min(len(table), _MOST_BANDS)).round().astype(int)
        few = np.random.default_rng(0).permutation(table.shape[1])[:_MOST_SAMPLES]
        values = table[np.ix_(bands, few)]
        factors = 1 / fit_scaling(values)["spread"]
        points, folds = values.T * factors, folds[few]
        chosen = _spread_out(points)
        distances = scipy.spatial.distance.cdist(points, points[chosen])
        apart = np.where(folds[:, None] == folds[chosen], np.inf, distances).min(axis=1)
        apart = apart[np.isfinite(apart)] if np.isfinite(apart).any() else distances.min(axis=1)
        low, high = np.percentile(apart, [25, 75])
        limit = max(min(high + 1.5 * (high - low), apart.max()), distances.min(axis=1).max(), 1e-3)
        return cls(
            {
                "bands": np.array(positions, np.int32)[bands],
                "factors": (factors / limit).astype(np.float32),
                "prototypes": (points[chosen] / limit).astype(np.float32),
            }
        )

    @classmethod
    def restore(cls, arrays: Arrays, bands: int) -> "Familiarity":
        shapes = {"bands": "int32", "factors": "float32"}
        check_arrays(
            arrays,
            {n: (kind, ("bands",)) for n, kind in shapes.items()} | {"prototypes": ("float32", ("count", "bands"))},
        )
        if not np.isin(arrays["bands"], range(bands)).all() or len(arrays["prototypes"]) > _PROTOTYPES:
            raise ValueError("its prototypes do not fit its bands")
        return cls(arrays)

    def covers(self, bands: Array, valid: Array) -> Array:
        """For the valid pixels of all the model's bands."""
        values = bands[self.arrays["bands"]].reshape(len(self.arrays["bands"]), -1).compress(valid.ravel(), axis=1)
        return near_any(np.multiply(values.T, self.arrays["factors"], order="C"), self._blocks)

    @cached_property
    def _blocks(self) -> Array:
        prototypes = self.arrays["prototypes"]
        # Sorted along their main axis, so that a block serves many similar pixels in a row.
        ordered = prototypes[np.argsort(prototypes.sum(axis=1), kind="stable")]
        padded = np.pad(ordered, ((0, -len(ordered) % _BLOCK), (0, 0)), "edge")
        return np.ascontiguousarray(padded.reshape(-1, _BLOCK, padded.shape[1]).swapaxes(1, 2))


def _spread_out(points: Array) -> Array:
    """Each next prototype is the sample farthest from those so far."""
    chosen, nearest = [0], np.full(len(points), np.inf)
    while len(chosen) < min(_PROTOTYPES, len(points)):
        nearest = np.minimum(nearest, scipy.spatial.distance.cdist(points[chosen[-1:]], points, "sqeuclidean")[0])
        chosen.append(int(nearest.argmax()))
    return np.array(chosen)


@kernel
def near_any(pixels: Array, blocks: Array) -> Array:
    """The search starts at the block that served the pixel before."""
    near, squares, last = np.zeros(len(pixels), np.bool_), np.empty(blocks.shape[2], np.float32), 0
    for pixel in range(len(pixels)):
        for turn in range(len(blocks)):
            block = (last + (turn + 1) // 2 * (1 if turn % 2 else -1)) % len(blocks) if turn else last
            squares[:] = 0
            for band in range(pixels.shape[1]):
                value, own = pixels[pixel, band], blocks[block, band]
                for place in range(len(squares)):
                    squares[place] += (own[place] - value) * (own[place] - value)
            hits = 0
            for place in range(len(squares)):
                hits += squares[place] <= np.float32(1)
            if hits:
                near[pixel], last = True, block
                break
    return near
