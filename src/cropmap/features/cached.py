"""The feature cache: training and mapping read features here, so a label edit costs none twice.

It is keyed by scene, extractor and cell, never by labels, and bounded by the scene's `cache.limit`.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from cropmap.arrays import Array
from cropmap.features.feature_set import FeatureSet
from cropmap.scene.grid import Window
from cropmap.scene.scene import Scene
from cropmap.tiles.plan import pixels_by_tile

# Small enough that a label costs little more than its own pixels, and large enough to copy quickly.
_CELL_SIDE = 32

Cell = tuple[int, int]
"""Its row and column in the lattice of cells."""


def features_in(scene: Scene, features: FeatureSet, window: Window) -> tuple[Array, Array]:
    """(features, rows, columns), NaN where there is no data, and the mask of the pixels that have data."""
    if not scene.cache.limit:
        return features.read(scene, window)
    # The same view is mapped again after each label edit, and joining its cells takes a sixth of that time.
    key = _key_of(scene, features), window
    joined = scene.cache.get(key)
    if joined is None:
        joined = _joined_cells(scene, features, window)
        scene.cache.put(key, joined, joined[0].nbytes)
    return joined


def _joined_cells(scene: Scene, features: FeatureSet, window: Window) -> tuple[Array, Array]:
    top, left, bottom, right = (edge // _CELL_SIDE for edge in window.snapped(_CELL_SIDE))
    cells = list(itertools.product(range(top, bottom), range(left, right)))
    values = np.empty((len(features), *window.shape), np.float32)
    valid = np.empty(window.shape, bool)
    for cell, (cell_values, cell_valid) in _read_cells(scene, features, cells).items():
        square = _window_of(cell)
        shared = square.overlap(window)
        source = shared.within(square)
        target = shared.within(window)
        values[:, *target] = cell_values[:, *source]
        valid[target] = cell_valid[source]
    return values, valid


def features_of_pixels(scene: Scene, features: FeatureSet, rows: Array, cols: Array) -> Array:
    """(features, pixels), for pixels that lie within one tile."""
    if not scene.cache.limit:
        window = Window.around(rows, cols)
        values, _ = features.read(scene, window)
        return values[:, rows - window.top, cols - window.left]
    cell_rows, rows_in_cell = np.divmod(rows, _CELL_SIDE)
    cell_cols, cols_in_cell = np.divmod(cols, _CELL_SIDE)
    pixels_by_cell = {
        (int(cell_rows[pixels[0]]), int(cell_cols[pixels[0]])): pixels
        for pixels in pixels_by_tile(rows, cols, _CELL_SIDE)
    }
    table = np.empty((len(features), len(rows)), np.float32)
    for cell, (cell_values, _) in _read_cells(scene, features, pixels_by_cell).items():
        pixels = pixels_by_cell[cell]
        table[:, pixels] = cell_values[:, rows_in_cell[pixels], cols_in_cell[pixels]]
    return table


def _read_cells(scene: Scene, features: FeatureSet, cells: Iterable[Cell]) -> dict[Cell, tuple[Array, Array]]:
    """Each cell's features and mask. The cells come row by row."""
    extractor = _key_of(scene, features)
    contents = {cell: scene.cache.get((extractor, cell)) for cell in cells}
    missing = [cell for cell, content in contents.items() if content is None]
    for block in _blocks_of(missing):
        window = Window.hull(map(_window_of, block))
        values, valid = features.read(scene, window)
        for cell in block:
            place = _window_of(cell).within(window)
            cell_values = values[:, *place].copy()
            contents[cell] = cell_values, valid[place].copy()
            scene.cache.put((extractor, cell), contents[cell], cell_values.nbytes)
    return contents


def _key_of(scene: Scene, features: FeatureSet) -> object:
    """A stand-in for the long key, which would be slow to compare for every cell."""
    return scene.cache.once(("extractor", scene.key, features.model_dump_json()), object)


def _blocks_of(cells: list[Cell]) -> Iterator[list[Cell]]:
    """The cells as filled rectangles, each of which is far quicker to compute at once."""
    remaining = set(cells)
    for top, left in cells:
        if (top, left) not in remaining:
            continue
        right = left + 1
        while (top, right) in remaining:
            right += 1
        bottom = top + 1
        while all((bottom, col) in remaining for col in range(left, right)):
            bottom += 1
        block = list(itertools.product(range(top, bottom), range(left, right)))
        remaining.difference_update(block)
        yield block


def _window_of(cell: Cell) -> Window:
    top, left = cell[0] * _CELL_SIDE, cell[1] * _CELL_SIDE
    return Window(top, left, top + _CELL_SIDE, left + _CELL_SIDE)
