"""Permutation importance on held-out samples, the same for every learner."""

import numpy as np

from cropmap.arrays import Array, rows_by_key
from cropmap.features.feature_set import FeatureSet
from cropmap.learners.base import Classifier
from cropmap.learners.training_set import TrainingSet
from cropmap.tiles.plan import tile_keys

_MOST_BAND_GROUPS = 16
_TABLE_SAMPLES = 1000
# A network must run on a whole neighbourhood for each place, so it gets far fewer.
_NETWORK_PLACES = 45


def importance_of(
    classifier: Classifier, features: FeatureSet, data: TrainingSet, rows: Array, seed: int
) -> dict[str, float]:
    """How much probability the right class loses when a band or index, with its context, comes from elsewhere."""
    rng = np.random.default_rng(seed)
    rows = _balanced_subset(data, rows, rng)
    data = TrainingSet(data.samples[rows], data.table[:, rows], data.surroundings)
    everyone = np.arange(len(rows))
    weights = 1 / np.bincount(data.samples.classes)[data.samples.classes]

    def right(version: TrainingSet) -> float:
        probabilities = classifier.predict_samples(version, everyone)
        return float(np.average(probabilities[data.samples.classes, everyone], weights=weights))

    intact = right(data)
    return {name: intact - right(data.scrambled(columns, rng)) for name, columns in _groups(features).items()}


def _balanced_subset(data: TrainingSet, rows: Array, rng: np.random.Generator) -> Array:
    samples = data.samples[rows]
    side, total = (16, _NETWORK_PLACES) if data.surroundings else (1, _TABLE_SAMPLES)
    places = tile_keys(samples.rows, samples.cols, side)
    classes = rows_by_key(samples.classes)
    each = max(total // len(classes), 3)
    return rows[
        np.concatenate([own[np.isin(places[own], rng.permutation(np.unique(places[own]))[:each])] for own in classes])
    ]


def _groups(features: FeatureSet) -> dict[str, Array]:
    """The columns of each source. Many narrow bands form ranges, since a neighbour can stand in for any one of them."""
    names: dict[str, str] = {}
    for run in np.array_split(np.array(features.bands), min(len(features.bands), _MOST_BAND_GROUPS)):
        names |= dict.fromkeys(run.tolist(), str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}")
    owners = np.array([names.get(feature.source, feature.source) for feature in features.features])
    return {name: np.flatnonzero(owners == name) for name in dict.fromkeys(owners.tolist())}
