"""The user's fields or districts, and which of them were training labels."""

import numpy as np
import shapely
from rasterio.enums import MergeAlg

from cropmap.arrays import Array, rows_by_key
from cropmap.errors import CropmapError
from cropmap.labels.burning import ShapeIndex, burn
from cropmap.labels.vectors import Shapes
from cropmap.scene.grid import Grid, Window

_AGREEMENT = 0.8
# A parcel with more labels than this is a district and not a field; so is one with most of a class's many labels.
_MOST_LABELS_IN_A_FIELD = 30
_FEW_LABELS = 5


class Parcels:
    def __init__(self, shapes: Shapes, grid: Grid) -> None:
        self.shapes = shapes
        self.geometries = shapes.in_pixels(grid)
        self._areas = np.nan_to_num(shapely.area(self.geometries))
        if not (shapely.get_dimensions(shapes.geometries) == 2).any():
            raise CropmapError(f"--parcels needs polygons, but {shapes.name} has only points or lines.")
        shapes.require_on_image(self.geometries, grid, "parcels")
        self._index = ShapeIndex(np.where(self._areas > 0, self.geometries, np.array(None)))

    def __len__(self) -> int:
        return len(self.geometries)

    def topmost(self, window: Window) -> Array:
        """The number of the smallest parcel that holds each pixel, or -1."""
        numbers, shapes = self._index.near(window, -self._areas)
        return burn(shapes, numbers, window)

    def pixels(self, window: Window) -> tuple[Array, Array]:
        """Flat positions in the window, and their parcels. A pixel appears once for each parcel that holds it."""
        numbers, shapes = self._index.near(window, -self._areas)
        owners = burn(shapes, numbers, window)
        shared = burn(shapes, np.ones_like(numbers), window, MergeAlg.add) > 0
        alone = np.flatnonzero((owners >= 0) & ~shared)
        positions, parcels = [alone], [owners.ravel()[alone]]
        for place, (left, top, right, bottom) in enumerate(shapely.bounds(shapes).tolist() if shared.any() else ()):
            box = Window(int(top), int(left), int(bottom), int(right)).padded(1).overlap(window)
            if box.size and (disputed := shared[box.within(window)]).any():
                rows, cols = np.nonzero(disputed & (burn(shapes[[place]], numbers[[place]], box) >= 0))
                positions.append((rows + box.top - window.top) * window.shape[1] + cols + box.left - window.left)
                parcels.append(np.full(len(rows), numbers[place]))
        return np.concatenate(positions), np.concatenate(parcels)

    def labelled_by(self, labels: Array, classes: Array) -> tuple[Array, Array]:
        """Pairs of a parcel and one of these label shapes, where the label gives that parcel's class away."""
        parcels, fields = shapely.STRtree(labels).query(self.geometries, "intersects")
        sizes = shapely.area(labels[fields])
        shared = shapely.area(shapely.intersection(self.geometries[parcels], labels[fields]))
        # A neighbour's label that strays over the border says nothing about a parcel.
        linked = shared >= np.minimum(sizes, self._areas[parcels]) / 2
        parcels, fields, shared = parcels[linked], fields[linked], shared[linked]
        telling, in_class = np.zeros(len(parcels), bool), np.bincount(classes)
        for own in rows_by_key(parcels):
            areas = np.bincount(classes[fields[own]], np.maximum(shared[own], 1))
            same = own[classes[fields[own]] == areas.argmax()]
            few = len(same) <= np.clip(in_class[areas.argmax()] // 2, _FEW_LABELS, _MOST_LABELS_IN_A_FIELD)
            covered = shared[same].max() >= self._areas[parcels[own[0]]] / 2
            telling[same] = covered or (few and areas.max() >= _AGREEMENT * areas.sum())
        return parcels[telling], fields[telling]
