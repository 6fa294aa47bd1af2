"""The tile grid. It depends on the scene and the model alone, so the machine never changes a result."""

import numpy as np

from cropmap.arrays import Array, rows_by_key

_LARGEST_TILE = 512
_SMALLEST_TILE = 64
# A worker's share of memory for the layers of one tile.
_TILE_BYTES = 96 * 2**20


def tile_side(layers: int, doubled: bool = False) -> int:
    """The largest tile side at which this many float32 layers stay within a worker's share of memory."""
    side = 2 * _LARGEST_TILE if doubled else _LARGEST_TILE
    while side > _SMALLEST_TILE and 4 * layers * side**2 > _TILE_BYTES:
        side //= 2
    return side


def tile_keys(rows: Array, cols: Array, side: int) -> Array:
    """One sortable number for the tile of each pixel."""
    tile_rows = rows.astype(np.int64) // side
    return (tile_rows << 32) + cols // side


def pixels_by_tile(rows: Array, cols: Array, side: int) -> list[Array]:
    """The positions of the pixels in each tile that has any, with the tiles in raster order."""
    return rows_by_key(tile_keys(rows, cols, side))
