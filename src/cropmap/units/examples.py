"""What a learner is fitted to: the labelled pixels themselves, or the objects that they lie in."""

from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.learners.training_set import TrainingSet
from cropmap.objects.feature_set import ObjectFeatures
from cropmap.objects.zones import Zones
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import Fold

# An object is learnt from if this share of its labelled pixels have one class,
_LEAST_PURITY = 2 / 3
# and if that class covers this share of it.
_LEAST_COVER = 0.5

Extractor = FeatureSet | ObjectFeatures
"""Makes features from bands: for each pixel, or for each object."""


@dataclass(frozen=True)
class Examples:
    features: Extractor
    data: TrainingSet
    row_of_sample: Array
    """The row of the data that each labelled pixel belongs to."""
    usable: Array
    """Which rows have a class that is clear enough to learn from."""
    zone_of_sample: Array | None = None

    @classmethod
    def of_pixels(cls, features: FeatureSet, data: TrainingSet) -> "Examples":
        count = len(data.samples)
        return cls(features, data, row_of_sample=np.arange(count), usable=np.ones(count, bool))

    @classmethod
    def of_objects(
        cls, scene: Scene, features: ObjectFeatures, samples: Samples, zones: Zones, runner: Runner
    ) -> "Examples":
        """One row for each class that labels an object. Every sample must lie in an object."""
        from cropmap.objects.measuring import measure_objects

        zone_of_sample = zones.at(samples.rows, samples.cols)
        measured = measure_objects(scene, zones, features, np.unique(zone_of_sample), runner)
        object_of_sample = np.searchsorted(measured.ids, zone_of_sample)
        object_and_class = object_of_sample * (samples.classes.max() + 1) + samples.classes
        _, first_samples, row_of_sample = np.unique(object_and_class, return_index=True, return_inverse=True)
        object_of_row = object_of_sample[first_samples]
        labelled_pixels = np.bincount(row_of_sample, samples.weights)

        purity = labelled_pixels / np.bincount(object_of_sample, samples.weights)[object_of_row]
        is_covered = labelled_pixels >= _LEAST_COVER * measured.pixels[object_of_row]
        # A point, or a polygon smaller than the objects, still labels the one that holds most of it.
        is_main = _holds_most_of_a_label(samples, row_of_sample)
        usable = (purity >= _LEAST_PURITY) & (is_main | is_covered)
        classes = samples.classes[first_samples]
        class_is_lost = ~np.isin(classes, classes[usable])
        usable |= is_main & class_is_lost

        row_samples = replace(samples[first_samples], weights=labelled_pixels)
        data = TrainingSet(row_samples, measured.table.take(object_of_row, axis=1))
        return cls(features, data, row_of_sample, usable, zone_of_sample)

    def narrowed(self, features: Extractor) -> "Examples":
        """With only these features, all of which it must have."""
        if features.names == self.features.names:
            return replace(self, features=features)
        position_of = {name: position for position, name in enumerate(self.features.names)}
        positions = np.array([position_of[name] for name in features.names])
        return replace(self, features=features, data=self.data.keeping(positions))

    def rows_of(self, fold: Fold | None) -> Fold:
        """A fold of labelled pixels as rows of the data; without a fold, all train and none is held out."""
        fold = fold or Fold(np.arange(len(self.row_of_sample)), np.arange(0))
        training = fold.training
        if self.zone_of_sample is not None:
            # An object with a held-out pixel is not learnt from.
            held_out_zones = self.zone_of_sample[fold.held_out]
            training = training[~np.isin(self.zone_of_sample[training], held_out_zones)]
        rows = np.unique(self.row_of_sample[training])
        return Fold(rows[self.usable[rows]], np.unique(self.row_of_sample[fold.held_out]))


def _holds_most_of_a_label(samples: Samples, row_of_sample: Array) -> Array:
    """For each row, whether some label has more of its pixels there than in any other row."""
    row_count = row_of_sample.max() + 1
    pairs, pair_of_sample = np.unique(samples.fields.astype(np.int64) * row_count + row_of_sample, return_inverse=True)
    label_of_pair, row_of_pair = np.divmod(pairs, row_count)
    pixels_of_pair = np.bincount(pair_of_sample, samples.weights)
    largest_first = np.lexsort((-pixels_of_pair, label_of_pair))
    _, first_of_label = np.unique(label_of_pair[largest_first], return_index=True)
    return np.isin(np.arange(row_count), row_of_pair[largest_first[first_of_label]])
