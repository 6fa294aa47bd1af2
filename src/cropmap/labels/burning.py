"""Turns fields into pixels, one tile at a time."""

from collections.abc import Sequence

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from rasterio.enums import MergeAlg

from cropmap.arrays import Array
from cropmap.labels.labels import Labels
from cropmap.scene.grid import Window

UNLABELLED = -1
DISPUTED = -2
_POLYGONAL = 2


def burn(geometries: Array, values: Array, window: Window, merging: MergeAlg = MergeAlg.replace) -> Array:
    """Each pixel starts as UNLABELLED, and takes or adds the value of every shape that holds its centre."""
    parts, owners = shapely.get_parts(geometries, return_index=True)
    filled = ~shapely.is_empty(parts)
    if not filled.any():
        return np.full(window.shape, UNLABELLED, np.int32)
    pairs = zip(parts[filled], values[owners[filled]].tolist(), strict=True)
    # The nudge puts a point that lies on a pixel edge in the same pixel from whichever tile it is seen.
    transform = Affine.translation(window.left - 1e-6, window.top - 1e-6)
    return rasterio.features.rasterize(
        pairs, window.shape, UNLABELLED, transform=transform, merge_alg=merging, dtype="int32"
    )


def burn_undisputed(geometries: Array, classes: Array, window: Window) -> Array:
    """For shapes in the order of their classes: each pixel's shape, or DISPUTED where classes overlap."""
    numbers = np.arange(len(geometries))
    # Burnt in class order and in reverse, a pixel gets its highest and its lowest class.
    highest = burn(geometries, numbers, window)
    lowest = burn(geometries[::-1], numbers[::-1], window)
    overlapping = np.nonzero(highest != lowest)
    is_disputed = classes[highest[overlapping]] != classes[lowest[overlapping]]
    highest[overlapping] = np.where(is_disputed, DISPUTED, highest[overlapping])
    return highest


class ShapeIndex:
    """Shapes in pixel coordinates, found by window."""

    def __init__(self, geometries: Array) -> None:
        self._geometries = geometries.copy()
        # A sliver may hold no pixel centre; a point inside it still gives it a pixel.
        is_thin = shapely.area(geometries) < shapely.length(geometries)
        for number in np.flatnonzero((shapely.get_dimensions(geometries) == _POLYGONAL) & is_thin):
            parts = [*shapely.get_parts(geometries[number]), geometries[number].representative_point()]
            self._geometries[number] = shapely.GeometryCollection(parts)
        self._tree = shapely.STRtree(self._geometries)

    def tiles_reached(self, tiles: Sequence[Window]) -> list[Window]:
        reached = np.unique(self._tree.query([_box(tile) for tile in tiles], "intersects")[0])
        return [tiles[index] for index in reached]

    def near(self, window: Window, ranks: Array) -> tuple[Array, Array]:
        """The numbers of the shapes that may reach the window, in the order of their ranks, and the shapes."""
        numbers = self._tree.query(_box(window.padded(1)))
        numbers = numbers[np.lexsort((numbers, ranks[numbers]))]
        shapes = self._geometries[numbers]
        large = shapely.get_num_coordinates(shapes) > 1000
        shapes[large] = shapely.clip_by_rect(shapes[large], *_box(window.padded(2)).bounds)
        filled = ~shapely.is_empty(shapes)
        return numbers[filled], shapes[filled]


class FieldRaster(ShapeIndex):
    """Which field each pixel belongs to, computed on demand."""

    def __init__(self, labels: Labels) -> None:
        super().__init__(labels.geometries)
        self.classes = labels.classes

    def read(self, window: Window) -> Array:
        """Field numbers; DISPUTED where fields of different classes overlap."""
        fields, shapes = self.near(window, self.classes)
        owners = burn_undisputed(shapes, self.classes[fields], window)
        labelled = owners >= 0
        owners[labelled] = fields[owners[labelled]]
        return owners


def _box(window: Window) -> shapely.Geometry:
    return shapely.box(window.left, window.top, window.right, window.bottom)
