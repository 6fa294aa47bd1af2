"""Turns fields into pixels, one tile at a time."""

from collections.abc import Sequence

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from cropmap.arrays import Array
from cropmap.labels.labels import Labels
from cropmap.scene.grid import Window

UNLABELLED = -1
DISPUTED = -2
_POLYGONAL = 2


def burn(geometries: Sequence[shapely.Geometry], values: Sequence[int], window: Window) -> Array:
    """Each pixel takes the value of the last shape that holds its centre, or UNLABELLED."""
    pairs = [
        (part, value)
        for geometry, value in zip(geometries, values, strict=True)
        for part in shapely.get_parts(geometry)
        if not part.is_empty
    ]
    if not pairs:
        return np.full(window.shape, UNLABELLED, np.int32)
    # The nudge puts a point that lies on a pixel edge in the same pixel from whichever tile it is seen.
    transform = Affine.translation(window.left - 1e-6, window.top - 1e-6)
    return rasterio.features.rasterize(pairs, window.shape, UNLABELLED, transform=transform, dtype="int32")


class FieldRaster:
    """Which field each pixel belongs to, computed on demand."""

    def __init__(self, labels: Labels) -> None:
        self._classes = labels.classes
        self._geometries = labels.geometries.copy()
        # A sliver may hold no pixel centre; a point inside it still makes it a sample.
        areas, lengths = shapely.area(self._geometries), shapely.length(self._geometries)
        for field in np.flatnonzero((shapely.get_dimensions(self._geometries) == _POLYGONAL) & (areas < lengths)):
            polygon = self._geometries[field]
            self._geometries[field] = shapely.GeometryCollection([polygon, polygon.representative_point()])
        self._tree = shapely.STRtree(self._geometries)

    def tiles_reached(self, tiles: Sequence[Window]) -> list[Window]:
        reached = np.unique(self._tree.query([_box(tile) for tile in tiles], "intersects")[0])
        return [tiles[index] for index in reached]

    def read(self, window: Window) -> Array:
        """Field numbers; DISPUTED where fields of different classes overlap."""
        fields = self._tree.query(_box(window.padded(1)))
        fields = fields[np.lexsort((fields, self._classes[fields]))]
        shapes = self._geometries[fields]
        large = shapely.get_num_coordinates(shapes) > 1000
        shapes[large] = shapely.clip_by_rect(shapes[large], *_box(window.padded(2)).bounds)
        # Burnt in class order and in reverse, a pixel gets its highest and its lowest class.
        highest = burn(shapes.tolist(), fields.tolist(), window)
        lowest = burn(shapes[::-1].tolist(), fields[::-1].tolist(), window)
        return np.where(self._classes[highest] == self._classes[lowest], highest, DISPUTED)


def _box(window: Window) -> shapely.Geometry:
    return shapely.box(window.left, window.top, window.right, window.bottom)
