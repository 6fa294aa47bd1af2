"""Splits labels into folds, keeping together those that lie in one real field.

People often draw several patches in a field. Tested against each other, those would measure only memory.
"""

from dataclasses import replace

import numpy as np
import scipy

from cropmap.arrays import Array, rows_by_key
from cropmap.features.catalogue import spread_over
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.samples import Samples
from cropmap.learners.training_set import features_at
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.validation.folds import Split, split_samples

_NEIGHBOURS = 8
# Of the usual difference between two labels of a class.
_ALIKE = 0.25
# Soil or water may be alike all over a scene, and must not become one group.
_MOST_IN_A_FIELD = 12
_SAMPLES_FOR_MEANS = 20_000
_BANDS_FOR_MEANS = 24


def split_labels(
    scene: Scene, samples: Samples, groups: Array | None, count: int, view: int, seed: int, runner: Runner
) -> Split | None:
    if groups is None:
        samples = replace(samples, fields=_real_fields(scene, samples, runner))
    return split_samples(samples, groups, count, view, seed)


def _real_fields(scene: Scene, samples: Samples, runner: Runner) -> Array:
    """Neighbouring labels of one class are one field where they look far more alike than that class's labels do."""
    labels = sorted(rows_by_key(samples.fields), key=lambda own: own[0])
    each = max(_SAMPLES_FOR_MEANS // len(labels), 1)
    few = [own[:: -(-len(own) // each)] for own in labels]
    bands = spread_over(scene.bands, _BANDS_FOR_MEANS)
    plain = FeatureSet.of_layers(bands, bands)
    table = features_at(scene, plain, samples[np.concatenate(few)], runner).astype(float)
    sizes = np.array([len(own) for own in few])
    means = (np.add.reduceat(table, np.cumsum(sizes) - sizes, axis=1) / sizes).T / np.maximum(table.std(axis=1), 1e-12)
    centres = np.array([(samples.rows[own].mean(), samples.cols[own].mean()) for own in few])
    joined, rng = scipy.cluster.hierarchy.DisjointSet(range(len(labels))), np.random.default_rng(0)
    for own in rows_by_key(samples.classes[[rows[0] for rows in labels]]):
        if len(own) < 3:
            continue
        first = rng.integers(len(own), size=500)
        second = (first + rng.integers(1, len(own), 500)) % len(own)
        usual = np.median(np.linalg.norm(means[own[first]] - means[own[second]], axis=1))
        nearest = scipy.spatial.KDTree(centres[own]).query(centres[own], min(_NEIGHBOURS + 1, len(own)))[1][:, 1:]
        pairs = np.column_stack([own.repeat(nearest.shape[1]), own[nearest.ravel()]])
        differences = np.linalg.norm(means[pairs[:, 0]] - means[pairs[:, 1]], axis=1)
        for one, other in pairs[
            np.argsort(differences, kind="stable")[: (differences < _ALIKE * usual).sum()]
        ].tolist():
            if joined.subset_size(one) + joined.subset_size(other) <= _MOST_IN_A_FIELD:
                joined.merge(one, other)
    fields = np.empty(len(samples), int)
    for number, own in enumerate(labels):
        fields[own] = joined[number]
    return fields
