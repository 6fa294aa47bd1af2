"""What a learner is fitted to: the labelled pixels themselves, or the objects that they lie in."""

from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array
from cropmap.labels.samples import Samples
from cropmap.learners.training_set import TrainingSet
from cropmap.objects.feature_set import ObjectFeatures
from cropmap.objects.measuring import measure_objects
from cropmap.objects.zones import Zones
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import Fold

_LEAST_PURITY = 2 / 3
_LEAST_COVER = 0.5


@dataclass(frozen=True)
class Examples:
    data: TrainingSet
    of_sample: Array
    """The row of the data that each labelled pixel belongs to."""
    usable: Array
    """The rows whose class is clear enough to learn from."""
    zones: Zones | None = None
    zone_of_sample: Array | None = None
    are_objects: bool = False

    @classmethod
    def of_pixels(cls, data: TrainingSet, zones: Zones | None) -> "Examples":
        samples = data.samples
        ids = zones.at(samples.rows, samples.cols) if zones else None
        return cls(data, np.arange(len(samples)), np.ones(len(samples), bool), zones, ids)

    @classmethod
    def of_objects(
        cls, scene: Scene, features: ObjectFeatures, samples: Samples, zones: Zones, runner: Runner
    ) -> "Examples":
        """One row for each class that labels an object. Every sample must lie in an object."""
        ids = zones.at(samples.rows, samples.cols)
        measured = measure_objects(scene, zones, features, np.unique(ids), runner)
        objects = np.searchsorted(measured.ids, ids)
        _, first, row_of = np.unique(objects * (samples.classes.max() + 1) + samples.classes, True, True)
        labelled, owners = np.bincount(row_of, samples.weights), objects[first]
        purity = labelled / np.bincount(objects, samples.weights)[owners]
        # A point, or a polygon smaller than the objects, still labels the one that holds most of it.
        pairs, pair_of = np.unique(samples.fields.astype(np.int64) * len(first) + row_of, return_inverse=True)
        fields, rows = np.divmod(pairs, len(first))
        main = np.isin(np.arange(len(first)), rows[_largest_by(fields, np.bincount(pair_of, samples.weights))])
        usable = (purity >= _LEAST_PURITY) & (main | (labelled >= _LEAST_COVER * measured.pixels[owners]))
        classes = samples.classes[first]
        usable |= main & ~np.isin(classes, classes[usable])
        data = TrainingSet(replace(samples[first], weights=labelled), measured.table.take(owners, axis=1))
        return cls(data, row_of, usable, zones, ids, True)

    def measured(self, data: TrainingSet) -> tuple[Array, Array] | None:
        """The rising ids of the objects whose features are in `data`, which has these rows, and those features."""
        if self.zone_of_sample is None or not self.are_objects:
            return None
        ids, first = np.unique(self.zone_of_sample, return_index=True)
        return ids, data.table.take(self.of_sample[first], axis=1)

    def rows_of(self, fold: Fold) -> Fold:
        """A fold of labelled pixels as rows of the data. An object with a held-out pixel is not learnt from."""
        training = fold.training
        if self.zone_of_sample is not None:
            training = training[~np.isin(self.zone_of_sample[training], self.zone_of_sample[fold.held_out])]
        rows = np.unique(self.of_sample[training])
        return Fold(rows[self.usable[rows]], np.unique(self.of_sample[fold.held_out]))


def _largest_by(keys: Array, values: Array) -> Array:
    """The position of the largest value for each key."""
    order = np.lexsort((-values, keys))
    return order[np.unique(keys[order], return_index=True)[1]]
