"""The image around the samples, kept in small blocks from which networks cut their crops."""

import tempfile
from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile, tile_side
from cropmap.tiles.runner import Runner

BLOCK = 16
_MOST_BYTES_IN_MEMORY = 512 * 2**20


@dataclass(frozen=True)
class Surroundings:
    index: Array
    """The block that holds each square of the scene. Block 0 is empty and stands for all that was not read."""
    values: Array
    """(blocks, rows, columns, features), NaN where there is no data."""
    sample_numbers: Array
    """(blocks, rows, columns, 1), -1 where there is no sample."""
    foreign: tuple[Array, Samples, np.random.Generator] | None = None
    """Features to take from around other samples instead."""

    @classmethod
    def read(cls, scene: Scene, features: FeatureSet, samples: Samples, halo: int, runner: Runner) -> "Surroundings":
        index = np.zeros([-(-length // BLOCK) for length in scene.grid.window.shape], np.int32)
        occupied = np.unique(np.column_stack([samples.rows, samples.cols]) // BLOCK, axis=0)
        reach = -(-halo // BLOCK)
        for row, col in occupied.tolist():
            index[max(row - reach, 0) : row + reach + 1, max(col - reach, 0) : col + reach + 1] = 1
        rows, cols = np.nonzero(index)
        index[rows, cols] = np.arange(1, len(rows) + 1)
        values = _allocate((len(rows) + 1, BLOCK, BLOCK, len(features)))
        values[0] = np.nan

        def read(own: Array) -> Array:
            squares = Window.around(rows[own], cols[own])
            image = features.read(scene, Window(*(edge * BLOCK for edge in squares)))[0]
            blocks = image.reshape(len(image), squares.shape[0], BLOCK, squares.shape[1], BLOCK).transpose(
                1, 3, 2, 4, 0
            )
            return blocks[rows[own] - squares.top, cols[own] - squares.left]

        tiles = pixels_by_tile(rows, cols, tile_side(len(features)) // BLOCK)
        for own, blocks in zip(tiles, runner.map("Computing features", read, tiles), strict=True):
            values[own + 1] = blocks
        numbers = np.full((len(values), BLOCK, BLOCK, 1), -1, np.int32)
        homes = index[samples.rows // BLOCK, samples.cols // BLOCK]
        numbers[homes, samples.rows % BLOCK, samples.cols % BLOCK, 0] = np.arange(len(samples))
        return cls(index, values, numbers)

    def crops(self, tops: Array, lefts: Array, side: int) -> Array:
        """(crops, side, side, features)"""
        crops = _cut(self.values, self.index, tops, lefts, side)
        if self.foreign:
            features, samples, rng = self.foreign
            others = samples[rng.integers(len(samples), size=len(tops))]
            foreign = _cut(self.values, self.index, others.rows - side // 2, others.cols - side // 2, side)
            crops[..., features] = foreign[..., features]
        return crops

    def samples_in(self, tops: Array, lefts: Array, side: int) -> Array:
        """(crops, side, side): the number of the sample at each pixel, or -1."""
        return _cut(self.sample_numbers, self.index, tops, lefts, side)[..., 0]

    def scrambled(self, features: Array, others: Samples, rng: np.random.Generator) -> "Surroundings":
        return replace(self, foreign=(features, others, rng))


def _allocate(shape: tuple[int, ...]) -> Array:
    if 4 * np.prod(shape) <= _MOST_BYTES_IN_MEMORY:
        return np.empty(shape, np.float32)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))


@kernel
def _cut(blocks: Array, index: Array, tops: Array, lefts: Array, side: int) -> Array:
    depth = blocks.shape[3]
    lines = blocks.reshape(len(blocks), BLOCK, BLOCK * depth)
    crops = np.empty((len(tops), side, side * depth), blocks.dtype)
    for crop in range(len(tops)):
        for y in range(side):
            row, x = tops[crop] + y, 0
            while x < side:
                col = lefts[crop] + x
                run = min(BLOCK - col % BLOCK, side - x)
                inside = 0 <= row // BLOCK < index.shape[0] and 0 <= col // BLOCK < index.shape[1]
                source = lines[index[row // BLOCK, col // BLOCK] if inside else 0, row % BLOCK, col % BLOCK * depth :]
                target = crops[crop, y, x * depth :]
                for offset in range(run * depth):
                    target[offset] = source[offset]
                x += run
    return crops.reshape(len(tops), side, side, depth)
