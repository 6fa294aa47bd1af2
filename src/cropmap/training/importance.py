"""Permutation importance on held-out samples, the same for every learner."""

import numpy as np

from cropmap.arrays import Array, rows_by_key
from cropmap.learners.base import Classifier
from cropmap.learners.training_set import TrainingSet
from cropmap.tiles.plan import tile_keys
from cropmap.units.examples import Examples

_TABLE_SAMPLES = 1000
# A network must run on a whole neighbourhood for each place, so it gets far fewer.
_NETWORK_PLACES = 45
_PATCHES = 150
_FEWEST_PER_CLASS = 3


def importance_of(classifier: Classifier, examples: Examples, rows: Array, clump: int, seed: int) -> dict[str, float]:
    """How much probability the right class loses when all the features of one source come from elsewhere."""
    rng = np.random.default_rng(seed)
    rows = _balanced_subset(examples.data, rows, clump, rng)
    data = TrainingSet(examples.data.samples[rows], examples.data.table[:, rows], examples.data.surroundings)
    classes = data.samples.classes
    every_row = np.arange(len(rows))
    weights = 1 / np.bincount(classes)[classes]

    def probability_of_truth(version: TrainingSet) -> float:
        probabilities = classifier.predict_samples(version, every_row)
        return float(np.average(probabilities[classes, every_row], weights=weights))

    intact = probability_of_truth(data)
    sources = np.array(examples.features.importance_units)
    losses = {}
    for source in dict.fromkeys(sources.tolist()):
        scrambled = data.scrambled(np.flatnonzero(sources == source), rng)
        losses[source] = intact - probability_of_truth(scrambled)
    return losses


def _balanced_subset(data: TrainingSet, rows: Array, clump: int, rng: np.random.Generator) -> Array:
    """The same number of places from each class. A place is a pixel, or a network's clump of them."""
    samples = data.samples[rows]
    place_count = _TABLE_SAMPLES
    if data.surroundings:
        place_count = _NETWORK_PLACES if clump > 1 else _PATCHES
    places = tile_keys(samples.rows, samples.cols, clump)
    rows_by_class = rows_by_key(samples.classes)
    per_class = max(place_count // len(rows_by_class), _FEWEST_PER_CLASS)
    chosen = []
    for of_class in rows_by_class:
        chosen_places = rng.permutation(np.unique(places[of_class]))[:per_class]
        chosen.append(of_class[np.isin(places[of_class], chosen_places)])
    return rows[np.concatenate(chosen)]
