"""The tile grid. It depends on the scene and the model alone, so the machine never changes a result."""

import numpy as np

from cropmap.arrays import Array, rows_by_key
from cropmap.scene.grid import Window

_LARGEST_TILE = 512
_SMALLEST_TILE = 64
_TILE_BYTES = 96 * 2**20


def tile_side(layers: int, doubled: bool = False) -> int:
    """The largest tile side at which this many float32 layers stay within a worker's share of memory."""
    side = _LARGEST_TILE * (2 if doubled else 1)
    while side > _SMALLEST_TILE and 4 * layers * side**2 > _TILE_BYTES:
        side //= 2
    return side


def tiles_of(area: Window, side: int) -> list[Window]:
    """The tiles that meet `area`, row by row and clipped to it."""
    outer = area.snapped(side)
    return [
        Window(top, left, top + side, left + side).overlap(area)
        for top in range(outer.top, outer.bottom, side)
        for left in range(outer.left, outer.right, side)
    ]


def scattered_tiles(area: Window, side: int) -> list[Window]:
    """The same tiles, in an order of which every beginning is spread over the area."""
    tiles = tiles_of(area, side)
    # The R2 sequence gives neighbouring tiles very different ranks, starting from the middle.
    rows, cols = (np.array(tiles)[:, :2] // side - np.add(area[:2], area[2:]) // (2 * side)).T
    return [tiles[index] for index in np.argsort((rows * 0.7548776662 + cols * 0.5698402910) % 1, kind="stable")]


def tile_keys(rows: Array, cols: Array, side: int) -> Array:
    """One sortable number for the tile of each pixel."""
    return (rows.astype(np.int64) // side << 32) + cols // side


def pixels_by_tile(rows: Array, cols: Array, side: int) -> list[Array]:
    return rows_by_key(tile_keys(rows, cols, side))
