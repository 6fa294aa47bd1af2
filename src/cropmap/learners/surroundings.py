"""The image around the samples, kept in small blocks from which networks cut their crops."""

import math
import tempfile
from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.features.cached import features_in
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile, tile_side
from cropmap.tiles.runner import Runner

# The side of a block. Small blocks keep little of the image that no crop reaches.
BLOCK = 16
# Larger surroundings go to a temporary file.
_MOST_BYTES_IN_MEMORY = 512 * 2**20


@dataclass(frozen=True)
class Surroundings:
    """The features around the samples, as square blocks."""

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
        index = _block_index(scene.grid.window.shape, samples, halo)
        block_rows, block_cols = np.nonzero(index)
        values = _allocate((len(block_rows) + 1, BLOCK, BLOCK, len(features)))
        values[0] = np.nan

        def read_blocks(tile_blocks: Array) -> Array:
            rows = block_rows[tile_blocks]
            cols = block_cols[tile_blocks]
            squares = Window.around(rows, cols)
            image, _ = features_in(scene, features, Window(*(edge * BLOCK for edge in squares)))
            height, width = squares.shape
            blocks = image.reshape(len(image), height, BLOCK, width, BLOCK).transpose(1, 3, 2, 4, 0)
            return blocks[rows - squares.top, cols - squares.left]

        tiles = pixels_by_tile(block_rows, block_cols, tile_side(len(features)) // BLOCK)
        for tile_blocks, blocks in zip(tiles, runner.map("Computing features", read_blocks, tiles), strict=True):
            values[tile_blocks + 1] = blocks
        sample_numbers = np.full((len(values), BLOCK, BLOCK, 1), -1, np.int32)
        sample_blocks = index[samples.rows // BLOCK, samples.cols // BLOCK]
        sample_numbers[sample_blocks, samples.rows % BLOCK, samples.cols % BLOCK, 0] = np.arange(len(samples))
        return cls(index, values, sample_numbers)

    def crops(self, tops: Array, lefts: Array, side: int) -> Array:
        """Squares of the image, as (crops, side, side, features)."""
        crops = _cut(self.values, self.index, tops, lefts, side)
        if self.foreign:
            features, samples, rng = self.foreign
            donors = samples[rng.integers(len(samples), size=len(tops))]
            donor_crops = _cut(self.values, self.index, donors.rows - side // 2, donors.cols - side // 2, side)
            crops[..., features] = donor_crops[..., features]
        return crops

    def samples_in(self, tops: Array, lefts: Array, side: int) -> Array:
        """The number of the sample at each pixel of (crops, side, side), or -1."""
        return _cut(self.sample_numbers, self.index, tops, lefts, side)[..., 0]

    def keeping(self, features: Array) -> "Surroundings":
        return replace(self, values=self.values.take(features, axis=3))

    def scrambled(self, features: Array, donors: Samples, rng: np.random.Generator) -> "Surroundings":
        return replace(self, foreign=(features, donors, rng))


def _block_index(shape: tuple[int, int], samples: Samples, halo: int) -> Array:
    """Number the squares within `halo` of a sample from 1, in raster order. The others are 0."""
    index = np.zeros([math.ceil(length / BLOCK) for length in shape], np.int32)
    occupied = np.unique(np.column_stack([samples.rows, samples.cols]) // BLOCK, axis=0)
    reach = math.ceil(halo / BLOCK)
    for row, col in occupied.tolist():
        index[max(row - reach, 0) : row + reach + 1, max(col - reach, 0) : col + reach + 1] = 1
    rows, cols = np.nonzero(index)
    index[rows, cols] = np.arange(1, len(rows) + 1)
    return index


def _allocate(shape: tuple[int, ...]) -> Array:
    if 4 * np.prod(shape) <= _MOST_BYTES_IN_MEMORY:
        return np.empty(shape, np.float32)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))


@kernel
def _cut(blocks: Array, index: Array, tops: Array, lefts: Array, side: int) -> Array:
    """Each line of a crop is copied in runs, one for each block that it crosses."""
    depth = blocks.shape[3]
    lines = blocks.reshape(len(blocks), BLOCK, BLOCK * depth)
    crops = np.empty((len(tops), side, side * depth), blocks.dtype)
    for crop in range(len(tops)):
        for y in range(side):
            row = tops[crop] + y
            x = 0
            while x < side:
                col = lefts[crop] + x
                run = min(BLOCK - col % BLOCK, side - x)
                inside = 0 <= row // BLOCK < index.shape[0] and 0 <= col // BLOCK < index.shape[1]
                block = index[row // BLOCK, col // BLOCK] if inside else 0
                source = lines[block, row % BLOCK, col % BLOCK * depth :]
                target = crops[crop, y, x * depth :]
                for offset in range(run * depth):
                    target[offset] = source[offset]
                x += run
    return crops.reshape(len(tops), side, side, depth)
