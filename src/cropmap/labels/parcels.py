"""The user's fields or districts, and which of them were training labels."""

import numpy as np
import shapely
from rasterio.enums import MergeAlg

from cropmap.arrays import Array, rows_by_key
from cropmap.errors import CropmapError
from cropmap.labels.burning import ShapeIndex, burn
from cropmap.labels.vectors import Shapes, ShapeSource, is_polygonal, read_shapes
from cropmap.scene.grid import Grid, Window

# The share of a parcel's labelled area that one class must have for the labels to give the parcel's class away.
_AGREEMENT = 0.8
# A parcel with more labels than this is a district and not a field.
_MOST_LABELS_IN_A_FIELD = 30
# A parcel with most of a class's labels is a district too, unless they are as few as this.
_FEW_LABELS = 5


class Parcels:
    """The user's polygons on a grid, numbered from 0 in the order of their file."""

    def __init__(self, shapes: Shapes, grid: Grid) -> None:
        self.shapes = shapes
        self.geometries = shapes.in_pixels(grid)
        self._areas = np.nan_to_num(shapely.area(self.geometries))
        if not is_polygonal(shapes.geometries).any():
            raise CropmapError(f"`parcels=` needs polygons, but {shapes.name} has only points or lines.")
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
        # Burning starts from -1, so a pixel is above 0 where two or more parcels hold it.
        shared = burn(shapes, np.ones_like(numbers), window, MergeAlg.add) > 0
        unshared_positions = np.flatnonzero((owners >= 0) & ~shared)
        if not shared.any():
            return unshared_positions, owners.ravel()[unshared_positions]

        positions = [unshared_positions]
        parcels = [owners.ravel()[unshared_positions]]
        for place, (left, top, right, bottom) in enumerate(shapely.bounds(shapes).tolist()):
            box = Window(int(top), int(left), int(bottom), int(right)).padded(1).overlap(window)
            if not box.size or not shared[box.within(window)].any():
                continue
            in_parcel = burn(shapes[[place]], numbers[[place]], box) >= 0
            rows, cols = np.nonzero(shared[box.within(window)] & in_parcel)
            positions.append((rows + box.top - window.top) * window.shape[1] + cols + box.left - window.left)
            parcels.append(np.full(len(rows), numbers[place]))
        return np.concatenate(positions), np.concatenate(parcels)

    def labelled_by(self, labels: Array, classes: Array) -> tuple[Array, Array]:
        """Pairs of a parcel and one of these label shapes, where the label gives that parcel's class away."""
        parcels, fields = shapely.STRtree(labels).query(self.geometries, "intersects")
        label_areas = shapely.area(labels[fields])
        overlaps = shapely.area(shapely.intersection(self.geometries[parcels], labels[fields]))
        # A neighbour's label that strays over the border says nothing about a parcel.
        linked = overlaps >= np.minimum(label_areas, self._areas[parcels]) / 2
        parcels, fields, overlaps = parcels[linked], fields[linked], overlaps[linked]

        labels_in_class = np.bincount(classes)
        gives_away = np.zeros(len(parcels), bool)
        for pairs in rows_by_key(parcels):
            pair_classes = classes[fields[pairs]]
            class_areas = np.bincount(pair_classes, np.maximum(overlaps[pairs], 1))
            main_class = class_areas.argmax()
            main_pairs = pairs[pair_classes == main_class]
            most_labels = np.clip(labels_in_class[main_class] // 2, _FEW_LABELS, _MOST_LABELS_IN_A_FIELD)
            is_field = len(main_pairs) <= most_labels
            labels_agree = class_areas.max() >= _AGREEMENT * class_areas.sum()
            half_covered = overlaps[main_pairs].max() >= self._areas[parcels[pairs[0]]] / 2
            gives_away[main_pairs] = half_covered or (is_field and labels_agree)
        return parcels[gives_away], fields[gives_away]


def read_parcels(source: ShapeSource, grid: Grid, layer: str | None = None, encoding: str | None = None) -> Parcels:
    """Read a vector file or a GeoDataFrame, and place its polygons on the grid."""
    return Parcels(read_shapes(source, layer=layer, encoding=encoding, layer_keyword="parcel_layer"), grid)
