"""Permutation importance on held-out samples, the same for every learner."""

from collections.abc import Sequence

import numpy as np

from cropmap.arrays import Array, rows_by_key
from cropmap.learners.base import Classifier
from cropmap.learners.training_set import TrainingSet
from cropmap.tiles.plan import tile_keys

_TABLE_SAMPLES = 1000
# A network must run on a whole neighbourhood for each place, so it gets far fewer.
_NETWORK_PLACES = 45
_PATCHES = 150


def importance_of(
    classifier: Classifier, units: Sequence[str], data: TrainingSet, rows: Array, clump: int, seed: int
) -> dict[str, float]:
    """How much probability the right class loses when all the features of one unit come from elsewhere."""
    rng = np.random.default_rng(seed)
    rows = _balanced_subset(data, rows, clump, rng)
    data = TrainingSet(data.samples[rows], data.table[:, rows], data.surroundings)
    everyone = np.arange(len(rows))
    weights = 1 / np.bincount(data.samples.classes)[data.samples.classes]

    def right(version: TrainingSet) -> float:
        probabilities = classifier.predict_samples(version, everyone)
        return float(np.average(probabilities[data.samples.classes, everyone], weights=weights))

    intact = right(data)
    columns = {unit: np.flatnonzero(np.array(units) == unit) for unit in units}
    return {unit: intact - right(data.scrambled(own, rng)) for unit, own in columns.items()}


def _balanced_subset(data: TrainingSet, rows: Array, clump: int, rng: np.random.Generator) -> Array:
    samples = data.samples[rows]
    side, total = (clump, _NETWORK_PLACES if clump > 1 else _PATCHES) if data.surroundings else (1, _TABLE_SAMPLES)
    places = tile_keys(samples.rows, samples.cols, side)
    classes = rows_by_key(samples.classes)
    each = max(total // len(classes), 3)
    return rows[
        np.concatenate([own[np.isin(places[own], rng.permutation(np.unique(places[own]))[:each])] for own in classes])
    ]
