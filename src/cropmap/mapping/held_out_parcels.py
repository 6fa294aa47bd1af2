"""Keeps a register from confirming itself: a parcel that is a training label is classified by a model without it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from affine import Affine

from cropmap.arrays import Array, components
from cropmap.labels.labels import Labels
from cropmap.labels.parcels import Parcels
from cropmap.labels.samples import Samples
from cropmap.mapping.model import Model
from cropmap.mapping.parcel_table import FROM_MAP, WITHHELD
from cropmap.objects.zones import Zones
from cropmap.scene.grid import Grid, apply
from cropmap.scene.scene import Scene
from cropmap.validation.folds import Fold


@dataclass(frozen=True)
class LabelledParcels:
    parcels: Parcels
    numbers: Array
    fields: Array
    """With `numbers`, the pairs of a parcel and a label on it."""

    @classmethod
    def find(cls, parcels: Parcels, labels: Labels, samples: Samples) -> "LabelledParcels":
        used = np.unique(samples.fields)
        numbers, fields = parcels.labelled_by(labels.geometries[used], labels.classes[used])
        return cls(parcels, numbers, used[fields])

    def joined(self, samples: Samples, labels: Labels) -> tuple[Samples, Array | None]:
        """The samples and groups to split, such that the labels on one parcel are held out together."""
        groups = np.arange(len(labels.classes)) if labels.groups is None else labels.groups
        merged = components(len(groups) + len(self.parcels), groups[self.fields], len(groups) + self.numbers)[groups]
        return (replace(samples, fields=merged[samples.fields]), None) if labels.groups is None else (samples, merged)

    def sources(self, samples: Samples, folds: Sequence[Fold]) -> Array:
        """For each parcel, the fold that held out its labels."""
        fold_of_field = np.full(samples.fields.max() + 1, WITHHELD)
        for number, fold in enumerate(folds):
            fold_of_field[samples.fields[fold.held_out]] = number
        sources = np.full(len(self.parcels), FROM_MAP)
        sources[self.numbers] = fold_of_field[self.fields]
        return sources


def objects_near(zones: Zones, geometries: Array) -> Array:
    """The ids of at least all the objects that reach these shapes."""
    ids = np.flatnonzero(zones.boxes[:, 2])
    top, left, bottom, right = zones.boxes[ids].T
    return ids[np.unique(shapely.STRtree(geometries).query(shapely.box(left, top, right, bottom))[0])]


def anchors_of(samples: Samples) -> Array:
    """Row, column and class of one pixel in each label: enough to know the labelled parcels again."""
    order = np.argsort(samples.fields, kind="stable")
    _, first, sizes = np.unique(samples.fields[order], return_index=True, return_counts=True)
    middle = samples[order[first + sizes // 2]]
    return np.column_stack([middle.rows, middle.cols, middle.classes]).astype(np.int32)


def anchor_points(anchors: Array, transform: Sequence[float] | None, grid: Grid) -> Array:
    """In the grid's pixels, given how they lie on its map; none without that."""
    rows, cols, _ = (anchors if transform else anchors[:0]).T
    return shapely.points(*apply(~grid.transform @ Affine(*transform or grid.transform[:6]), cols + 0.5, rows + 0.5))


def sources_for_saved_model(parcels: Parcels, model: Model, scene: Scene) -> Array:
    """A saved model has no folds left, so on its own training image it can only keep silent."""
    sources = np.full(len(parcels), FROM_MAP)
    if transform := model.manifest.imagery.places.get(scene.fingerprint):
        sources[parcels.labelled_by(anchor_points(model.anchors, transform, scene.grid), model.anchors[:, 2])[0]] = (
            WITHHELD
        )
    return sources
