"""Splits labels into folds, keeping together those that lie in one real field.

People often draw several patches in a field. Tested against each other, those would measure only memory.
"""

import math
from dataclasses import replace

import numpy as np
import scipy

from cropmap.arrays import Array, rows_by_key
from cropmap.features.catalogue import spread_over
from cropmap.features.feature_set import FeatureSet
from cropmap.labels.labels import Labels
from cropmap.labels.samples import Samples
from cropmap.learners.training_set import features_at
from cropmap.scene.scene import Scene
from cropmap.tiles.runner import Runner
from cropmap.training.labelled_parcels import LabelledParcels
from cropmap.validation.folds import Split, split_samples

_NEIGHBOURS = 8
# Two labels look alike if they differ by less than this share of the usual difference in their class.
_ALIKE = 0.25
_PAIRS_FOR_USUAL_DIFFERENCE = 500
# Soil or water may be alike all over a scene, and must not become one group.
_MOST_IN_A_FIELD = 12
_SAMPLES_FOR_MEANS = 20_000
_BANDS_FOR_MEANS = 24


def split_labels(
    scene: Scene,
    samples: Samples,
    labels: Labels,
    parcels: LabelledParcels | None,
    count: int,
    view: int,
    seed: int,
    runner: Runner,
) -> Split | None:
    """Into `count` folds, for members that see `view` pixels far. The user's groups, if any, are never divided."""
    if labels.groups is not None:
        groups = parcels.joined(labels.groups) if parcels else labels.groups
        return split_samples(samples, groups, count, view, seed)
    if parcels:
        samples = replace(samples, fields=parcels.joined(np.arange(len(labels.classes)))[samples.fields])
    if labels.twins is not None:
        samples = replace(samples, fields=labels.twins[samples.fields])
    samples = replace(samples, fields=_real_fields(scene, samples, runner))
    return split_samples(samples, None, count, view, seed)


def _real_fields(scene: Scene, samples: Samples, runner: Runner) -> Array:
    """Neighbouring labels of one class are one field where they look far more alike than that class's labels do."""
    rows_by_label = sorted(rows_by_key(samples.fields), key=lambda rows: rows[0])
    means, centres = _means_and_centres(scene, samples, rows_by_label, runner)
    label_classes = samples.classes[[rows[0] for rows in rows_by_label]]
    fields = scipy.cluster.hierarchy.DisjointSet(range(len(rows_by_label)))
    rng = np.random.default_rng(0)
    for labels_of_class in rows_by_key(label_classes):
        pairs = _alike_neighbours(means[labels_of_class], centres[labels_of_class], rng)
        for first, second in labels_of_class[pairs].tolist():
            if fields.subset_size(first) + fields.subset_size(second) <= _MOST_IN_A_FIELD:
                fields.merge(first, second)
    field_of_sample = np.empty(len(samples), int)
    for label, rows in enumerate(rows_by_label):
        field_of_sample[rows] = fields[label]
    return field_of_sample


def _means_and_centres(
    scene: Scene, samples: Samples, rows_by_label: list[Array], runner: Runner
) -> tuple[Array, Array]:
    """Each label's mean of the standardised bands, and its mean row and column."""
    per_label = max(_SAMPLES_FOR_MEANS // len(rows_by_label), 1)
    few_by_label = [rows[:: math.ceil(len(rows) / per_label)] for rows in rows_by_label]
    bands = spread_over(scene.bands, _BANDS_FOR_MEANS)
    few = samples[np.concatenate(few_by_label)]
    table = features_at(scene, FeatureSet.of_layers(bands, bands), few, runner).astype(float)
    sizes = np.array([len(rows) for rows in few_by_label])
    means = np.add.reduceat(table, np.cumsum(sizes) - sizes, axis=1) / sizes
    centres = np.array([(samples.rows[rows].mean(), samples.cols[rows].mean()) for rows in few_by_label])
    return means.T / np.maximum(table.std(axis=1), 1e-12), centres


def _alike_neighbours(means: Array, centres: Array, rng: np.random.Generator) -> Array:
    """The (pairs, 2) labels of one class that lie near each other and look alike, the most alike first."""
    count = len(means)
    if count < 3:
        return np.zeros((0, 2), int)
    first = rng.integers(count, size=_PAIRS_FOR_USUAL_DIFFERENCE)
    second = (first + rng.integers(1, count, _PAIRS_FOR_USUAL_DIFFERENCE)) % count
    usual_difference = np.median(np.linalg.norm(means[first] - means[second], axis=1))
    _, nearest = scipy.spatial.KDTree(centres).query(centres, min(_NEIGHBOURS + 1, count))
    neighbours = nearest[:, 1:]
    pairs = np.column_stack([np.arange(count).repeat(neighbours.shape[1]), neighbours.ravel()])
    differences = np.linalg.norm(means[pairs[:, 0]] - means[pairs[:, 1]], axis=1)
    alike_count = (differences < _ALIKE * usual_difference).sum()
    return pairs[np.argsort(differences, kind="stable")[:alike_count]]
